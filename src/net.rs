//! Outgoing HTTP: one set of proxy, CA and redirect settings.
//!
//! MCP calls go through [`send`], everything else through [`client`]. Neither follows a redirect, so a
//! credential reaches only the address that it was meant for.

mod connector;
mod proxy;
mod tls;

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use http::header::{HeaderValue, PROXY_AUTHORIZATION, USER_AGENT};
use http::uri::Scheme;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::rope::Rope;
use connector::Connector;
pub use proxy::{is_loopback, is_proxied};

const PRODUCT: &str = concat!("valetkey/", env!("CARGO_PKG_VERSION"));

/// Covers the name look-up, the proxy's tunnel and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Pool = Client<Connector, Full<Rope>>;

// A request that crosses the server's closing of an idle connection is lost, and a call is never sent
// twice. So valetkey closes first: before the 2 to 5 s of gunicorn, uvicorn and Node.js where a new
// connection is cheap, and before the 60 s of most load balancers where it costs a handshake.
static PLAIN: LazyLock<Pool> = LazyLock::new(|| pool(Duration::from_millis(1500)));
static TLS: LazyLock<Pool> = LazyLock::new(|| pool(Duration::from_secs(50)));

fn pool(longest_idle: Duration) -> Pool {
    Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(longest_idle)
        // Every call to a server shares one HTTP/2 connection, so a dead one must be noticed.
        .http2_keep_alive_interval(Duration::from_secs(30))
        .build(Connector::new())
}

/// Sends a request on a pooled connection, and returns once the response's head has arrived.
pub async fn send(mut request: Request<Full<Rope>>) -> Result<Response<Incoming>, SendError> {
    if let Some(login) = proxy::login_for_plain_http(request.uri()) {
        request.headers_mut().insert(PROXY_AUTHORIZATION, login);
    }
    request.headers_mut().entry(USER_AGENT).or_insert(HeaderValue::from_static(PRODUCT));
    let pool = if request.uri().scheme() == Some(&Scheme::HTTP) { &PLAIN } else { &TLS };
    pool.request(request).await.map_err(SendError)
}

/// A request that got no response.
#[derive(Debug, thiserror::Error)]
#[error("{}", root_cause(.0))]
pub struct SendError(hyper_util::client::legacy::Error);

impl SendError {
    /// Whether the server cannot have seen the request.
    pub fn never_sent(&self) -> bool {
        self.0.is_connect()
    }
}

/// A client for whatever is not an MCP call. It is cheap to make.
pub fn client() -> reqwest::Result<reqwest::Client> {
    builder().build()
}

/// The settings of [`client`], for a caller that adds its own.
pub fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls::for_servers())
        .proxy(reqwest::Proxy::custom(proxy::address_for))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(PRODUCT)
}

/// A client for the API server of this pod, or of the kubeconfig.
pub async fn kubernetes() -> Result<kube::Client, String> {
    let mut config = kube::Config::infer().await.map_err(|_| {
        "there is neither a service account token nor a usable kubeconfig; \
         mount the token into this container"
    })?;
    // With a kubeconfig, kube takes HTTPS_PROXY without looking at NO_PROXY.
    config.proxy_url.take_if(|_| proxy::find(&config.cluster_url).is_none());
    if config.proxy_url.is_some() {
        return Err("the API server cannot be reached through a proxy; add it to NO_PROXY".into());
    }
    kube::Client::try_from(config)
        .map_err(|error| format!("no Kubernetes client can be made: {}", root_cause(&error)))
}

/// The innermost cause of an error. The outer ones say only that a request failed, and may hold its URL.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let cause = causes.last().unwrap_or(error).to_string();
    if cause.contains("UnknownIssuer") {
        return format!("{cause} (for a private CA, set SSL_CERT_FILE)");
    }
    cause
}
