//! The connections to one server, and sending a request on one of them.

use std::error::Error;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{HOST, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tower::BoxError;

use super::connect::{CONNECT_TIMEOUT, Connected, connect, is_plain};
use super::driver::Driver;
use crate::body::Body as RequestBody;
use crate::timeout::timeout;

pub const PRODUCT: &str = concat!("valetkey/", env!("CARGO_PKG_VERSION"));

// A request that crosses the server's closing of an idle connection is lost, and a call is never sent
// twice. So valetkey closes first: before the 2 to 5 s of gunicorn, uvicorn and Node.js where a new
// connection is cheap, and before the 60 s of most load balancers where it costs a handshake.
const PLAIN_IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
const TLS_IDLE_TIMEOUT: Duration = Duration::from_secs(50);

/// Many calls share an HTTP/2 connection, so a dead one must be noticed.
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// Past this, another HTTP/2 connection is opened. Servers allow about 100, and make the rest wait.
const MAX_STREAMS: u32 = 64;

/// The bytes that a server may send on a stream ahead of its reader. The connection's window has this
/// much for every stream, so that unread responses cannot hold up the others.
const STREAM_WINDOW: u32 = 1024 * 1024;

/// The idle connections to one server.
#[derive(Default)]
pub struct ConnectionPool(Mutex<Vec<Idle>>);

struct Idle {
    connection: Box<PooledConnection>,
    until: Instant,
}

struct PooledConnection {
    /// The address that it was opened for. A server's address can change with a file that it names.
    origin: Uri,
    protocol: Protocol,
}

enum Protocol {
    Http1 {
        sender: http1::SendRequest<RequestBody>,
        driver: Driver,
        host: HeaderValue,
        forwarded_by: Option<Box<Intercept>>,
    },
    Http2 {
        sender: http2::SendRequest<RequestBody>,
        /// The pool holds one reference, and each open stream another.
        users: Arc<()>,
    },
}

/// A connection that carries a response. Dropping it returns an HTTP/1 connection to its pool, if
/// the response has been read.
pub struct InUse {
    connection: Option<Box<PooledConnection>>,
    pool: Arc<ConnectionPool>,
}

/// How long a response is expected to last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResponseLength {
    Short,
    /// It gets a new HTTP/1 connection. A used one keeps a buffer as large as its largest response.
    Endless,
}

/// Why a request got no response.
#[derive(Debug)]
pub enum SendError {
    /// The server cannot have seen the request.
    NotSent(BoxError),
    /// The server may have acted on the request.
    Lost(hyper::Error),
}

impl ConnectionPool {
    /// Sends `request`, whose URI is absolute, and returns once the response's head has arrived.
    pub(super) async fn send_raw(
        self: &Arc<Self>,
        mut request: Request<RequestBody>,
        length: ResponseLength,
    ) -> Result<(Response<Incoming>, InUse), SendError> {
        request.headers_mut().entry(USER_AGENT).or_insert(HeaderValue::from_static(PRODUCT));
        let (target, pool) = (std::mem::take(request.uri_mut()), self.clone());
        // One reference is the owner's, one this request's, and one may be a listening stream's.
        if Arc::strong_count(&pool) > 3 {
            request.body().yield_to_batch_writes().await;
        }
        loop {
            let idle = self.take(&target, length);
            let is_new = idle.is_none();
            let mut connection = match idle {
                Some(connection) => connection,
                None => Box::pin(self.open(&target)).await.map_err(SendError::NotSent)?,
            };
            let mut error = match connection.send(request, &target).await {
                Ok(response) => {
                    return Ok((response, InUse { connection: Some(connection), pool }));
                }
                Err(error) => error,
            };
            // hyper hands back a request that it has not begun to write.
            request = match error.take_message() {
                Some(unsent) if !is_new => unsent,
                Some(_) => return Err(SendError::NotSent(error.into_error().into())),
                None if was_rejected_unread(error.error()) => {
                    self.0.lock().clear();
                    return Err(SendError::NotSent(error.into_error().into()));
                }
                None => return Err(SendError::Lost(error.into_error())),
            };
        }
    }

    /// Closes the connections that have been idle for too long.
    pub fn close_idle(&self) {
        let now = Instant::now();
        self.0.lock().retain(|idle| now < idle.until);
    }

    fn take(&self, target: &Uri, length: ResponseLength) -> Option<Box<PooledConnection>> {
        let may_take = |idle: &Idle| match &idle.connection.protocol {
            Protocol::Http1 { .. } => length == ResponseLength::Short,
            Protocol::Http2 { users, .. } => Arc::strong_count(users) <= MAX_STREAMS as usize,
        };
        let (mut pool, now) = (self.0.lock(), Instant::now());
        loop {
            let newest = pool.iter().rposition(may_take)?;
            let Idle { connection, until } = pool.remove(newest);
            if now < until && connection.reaches(target) {
                pool.extend(connection.share());
                return Some(connection);
            }
        }
    }

    async fn open(&self, target: &Uri) -> Result<Box<PooledConnection>, BoxError> {
        let connected = timeout(CONNECT_TIMEOUT, connect(target)).await;
        let Connected { socket, is_http2, forwarded_by } =
            connected.map_err(|_| format!("no connection within {CONNECT_TIMEOUT:?}"))??;
        let protocol = if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
            builder.initial_stream_window_size(STREAM_WINDOW);
            builder.initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW);
            let (sender, connection) = builder.handshake(TokioIo::new(socket)).await?;
            tokio::spawn(connection);
            Protocol::Http2 { sender, users: Arc::default() }
        } else {
            let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
            let authority = target.authority().map_or("", |authority| authority.as_str());
            let host = authority.rsplit('@').next().unwrap_or_default().try_into()?;
            let forwarded_by = forwarded_by.map(Box::new);
            Protocol::Http1 { sender, driver: Driver::new(connection), host, forwarded_by }
        };
        let connection = Box::new(PooledConnection { origin: target.clone(), protocol });
        self.0.lock().extend(connection.share());
        Ok(connection)
    }
}

impl Idle {
    fn new(connection: Box<PooledConnection>) -> Self {
        let life = if is_plain(&connection.origin) { PLAIN_IDLE_TIMEOUT } else { TLS_IDLE_TIMEOUT };
        Self { connection, until: Instant::now() + life }
    }
}

impl PooledConnection {
    /// An HTTP/2 connection stays in the pool while it is in use.
    fn share(&self) -> Option<Idle> {
        let Protocol::Http2 { sender, users } = &self.protocol else { return None };
        let protocol = Protocol::Http2 { sender: sender.clone(), users: users.clone() };
        Some(Idle::new(Box::new(Self { origin: self.origin.clone(), protocol })))
    }

    fn reaches(&self, target: &Uri) -> bool {
        let is_closed =
            matches!(&self.protocol, Protocol::Http2 { sender, .. } if sender.is_closed());
        !is_closed
            && self.origin.scheme() == target.scheme()
            && self.origin.authority().map(AsRef::as_ref)
                == target.authority().map(|it| it.as_str())
    }

    async fn send(
        &mut self,
        mut request: Request<RequestBody>,
        target: &Uri,
    ) -> Result<Response<Incoming>, TrySendError<Request<RequestBody>>> {
        let (sender, driver) = match &mut self.protocol {
            Protocol::Http2 { sender, .. } => {
                *request.uri_mut() = target.clone();
                return sender.try_send_request(request).await;
            }
            Protocol::Http1 { sender, driver, host, forwarded_by } => {
                let login = forwarded_by.as_deref().and_then(Intercept::basic_auth);
                let headers = request.headers_mut();
                headers.entry(HOST).or_insert_with(|| host.clone());
                headers.extend(login.map(|login| (PROXY_AUTHORIZATION, login.clone())));
                // A proxy needs the whole URL, and a server only the path.
                *request.uri_mut() = match (forwarded_by, target.path_and_query()) {
                    (None, Some(path)) => path.clone().into(),
                    _ => target.clone(),
                };
                (sender, driver)
            }
        };
        let mut response = pin!(sender.try_send_request(request));
        poll_fn(|task| driver.poll(task, |context| response.as_mut().poll(context))).await
    }
}

impl InUse {
    /// `None` for HTTP/2, which runs in a task of its own.
    pub fn driver(&mut self) -> Option<&mut Driver> {
        match &mut self.connection.as_mut()?.protocol {
            Protocol::Http1 { driver, .. } => Some(driver),
            Protocol::Http2 { .. } => None,
        }
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        if let Protocol::Http1 { sender, driver, .. } = &mut connection.protocol {
            if !sender.is_ready() {
                driver.turn();
            }
            if sender.is_ready() {
                self.pool.0.lock().push(Idle::new(connection));
            }
        }
    }
}

/// Whether an HTTP/2 server has said that it did not process the request (RFC 9113, section 8.7).
/// h2 reports a GOAWAY only to the streams above the last one that the server took.
fn was_rejected_unread(error: &hyper::Error) -> bool {
    let error = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    error.is_some_and(|error| {
        let is_refused = error.is_reset() && error.reason() == Some(h2::Reason::REFUSED_STREAM);
        error.is_remote() && (is_refused || error.is_go_away())
    })
}
