//! Accepts connections, and keeps their number bounded.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::{BoxError, Service};
use tracing::warn;

use crate::mcp::inbound::Response;
use crate::shared::InFlight;
use crate::wake::WakeFlag;

/// A connection that has shown no key by then is closed.
const KEY_TIMEOUT: Duration = Duration::from_secs(10);

/// Longer than clients keep idle connections, so that none is closed just as a call sets out on it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Connections beyond those of calls and streams, so that a call too many is told so and not left waiting.
const SPARE_CONNECTIONS: usize = 4096;

const MAX_READ_BYTES: usize = 64 * 1024;

/// The open connections of the agents' port.
pub struct Connections {
    room: Arc<Semaphore>,
    tasks: TaskTracker,
    is_draining: AtomicBool,
    closing: CancellationToken,
}

/// Whether a request on a connection has shown a good key since this was last looked at.
#[derive(Default)]
pub struct KeySeen(AtomicBool);

impl KeySeen {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Connections {
    /// There may be `max_in_flight` calls, and as many listening streams.
    pub(super) fn new(max_in_flight: usize) -> Self {
        let room = max_in_flight
            .saturating_mul(2)
            .saturating_add(SPARE_CONNECTIONS)
            .min(Semaphore::MAX_PERMITS);
        Self {
            room: Semaphore::new(room).into(),
            tasks: TaskTracker::new(),
            is_draining: false.into(),
            closing: CancellationToken::new(),
        }
    }

    /// Makes each response from now on the last of its connection.
    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    pub(super) fn mark_if_draining(&self, mut response: Response) -> Response {
        if self.is_draining.load(Ordering::Relaxed) {
            // The answer to an upgrade has this header already.
            response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
        }
        response
    }

    /// Stops listening, and returns once every response has been sent.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Runs `serve` in a task of its own for each connection.
    pub(super) fn accept<F>(
        &self,
        listener: TcpListener,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let (room, tasks) = (self.room.clone(), self.tasks.clone());
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(async move {
            while let Ok(permit) = room.clone().acquire_owned().await {
                match listener.accept().await {
                    Ok((socket, _)) => _ = tasks.spawn(serve(socket).map(move |()| drop(permit))),
                    Err(error) => {
                        // Mostly a lack of file descriptors, which only time cures.
                        warn!("cannot accept a connection: {error}");
                        sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        }));
    }

    /// Serves HTTP/1 until the client leaves, the connection goes unused, or the port closes.
    pub(super) async fn serve(
        &self,
        socket: TcpStream,
        service: impl Service<Request<Incoming>, Response = Response, Error = BoxError> + Clone,
        key_seen: &KeySeen,
        in_flight: &InFlight,
    ) {
        _ = socket.set_nodelay(true);
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None).max_buf_size(MAX_READ_BYTES);
        let (socket, service) = (TokioIo::new(socket), TowerToHyperService::new(service));
        let mut connection = pin!(builder.serve_connection(socket, service).with_upgrades());

        // One timer for the connection's life costs less than hyper's one for each request.
        let unused = async {
            sleep(KEY_TIMEOUT).await;
            let has_key = key_seen.0.load(Ordering::Relaxed);
            while key_seen.0.swap(false, Ordering::Relaxed) {
                sleep(IDLE_TIMEOUT).await;
            }
            has_key
        };
        let ending = self.closing.run_until_cancelled(unused);
        let (connection_flag, ending_flag) = (WakeFlag::default(), WakeFlag::default());
        // hyper wakes its own task for each request, and the runtime wakes another thread for that. So
        // while no other call could use the turn, the connection takes it at once.
        let serving = poll_fn(|task| match in_flight.has_several_calls() {
            true => connection.poll_unpin(task),
            false => connection_flag.poll_turns(task, || {
                connection_flag.take();
                connection.poll_unpin(&mut connection_flag.context())
            }),
        });
        let may_finish = tokio::select! {
            biased;
            _ = serving => false,
            has_key = ending_flag.watch(ending) => has_key.unwrap_or(true),
        };
        if may_finish {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}
