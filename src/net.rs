//! Listening sockets, and outgoing HTTP with one set of proxy, CA and redirect settings.
//!
//! Calls go through a [`ConnectionPool`], and everything else through [`client`]. Neither follows a
//! redirect, so a credential reaches only the address that it was meant for.

mod address;
mod body;
mod connect;
mod driver;
mod kube_client;
mod kube_object;
mod listen;
mod pool;
mod proxy;
mod tls;
mod tunnel;
mod unpack;

use std::error::Error;
use std::fmt;

pub use self::address::is_private;
pub use self::body::ResponseBody;
use self::connect::ProxyError;
pub use self::connect::{CONNECT_TIMEOUT, Socket, encrypt};
pub use self::kube_client::{ask_kubernetes, kubernetes, kubernetes_without_retries};
pub use self::kube_object::{KubeError, KubeObject, ObjectKind};
pub use self::listen::{listen, local_address};
pub use self::pool::{ConnectionPool, PRODUCT, ResponseLength, SendError};
pub use self::proxy::{is_loopback, is_proxied, is_proxy_variable, is_secure};
pub use self::tls::tls_with;
pub use self::tunnel::TunnelRoute;
pub use self::unpack::Unpacked;

/// A client for whatever is not a call.
pub fn client() -> reqwest::Result<reqwest::Client> {
    builder().build()
}

/// The settings of [`client`], for a caller that adds its own.
pub fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(rustls::ClientConfig::clone(&tls::FOR_SERVERS))
        .proxy(reqwest::Proxy::custom(proxy::address_for))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(PRODUCT)
}

/// A client for valetkey's own ports, which no proxy stands in front of.
pub fn direct_client() -> reqwest::Result<reqwest::Client> {
    builder().no_proxy().build()
}

/// `None` unless `text` is an `http` or `https` URL.
pub fn http_url(text: &str) -> Option<url::Url> {
    url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotSent(error) => {
                let fix = "check its url and that it runs, with `valetkey doctor`";
                write!(f, "it cannot be reached: {}; {fix}", root_cause(&**error))
            }
            Self::Lost(error) => write!(f, "the connection broke ({})", root_cause(error)),
        }
    }
}

/// The innermost cause of an error. The outer ones say only that a request failed, and may hold its URL.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let cause = causes.last().unwrap_or(error);
    let proxy = error.downcast_ref::<ProxyError>().map(|proxy| format!("{proxy}: "));
    let advice = tls::advice(cause).map(|advice| format!(" ({advice})"));
    format!("{}{cause}{}", proxy.unwrap_or_default(), advice.unwrap_or_default())
}
