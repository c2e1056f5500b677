//! Accepts connections, and keeps their number bounded.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::Door;

/// A connection that has shown no key by then is closed.
const KEYLESS_PATIENCE: Duration = Duration::from_secs(10);

/// Longer than clients keep idle connections, so that none is closed just as a call sets out on it.
const IDLE_PATIENCE: Duration = Duration::from_secs(10 * 60);

const LARGEST_READ: usize = 64 * 1024;

pub struct Connections {
    room: Arc<Semaphore>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Connections {
    /// There is room for more than the calls, so that a call too many is told so, and not left waiting.
    pub fn new(most_calls: usize) -> Self {
        let room = most_calls.saturating_add(4096).min(Semaphore::MAX_PERMITS);
        Self {
            room: Semaphore::new(room).into(),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
        }
    }
}

impl Door {
    pub fn listen(self: &Arc<Self>, listener: TcpListener) {
        let closing = self.connections.closing.clone();
        tokio::spawn(closing.run_until_cancelled_owned(self.clone().accept(listener)));
    }

    /// Stops listening, and returns once every response has been sent.
    pub async fn close_connections(&self) {
        self.connections.closing.cancel();
        self.connections.tasks.close();
        self.connections.tasks.wait().await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Ok(permit) = self.connections.room.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    _ = self.connections.tasks.spawn(self.clone().attend(stream, permit))
                }
                Err(error) => {
                    // Mostly a lack of file descriptors, which only time cures.
                    warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn attend(self: Arc<Self>, stream: TcpStream, _permit: OwnedSemaphorePermit) {
        _ = stream.set_nodelay(true);
        let is_used = &AtomicBool::new(false);
        let service = service_fn(|request| {
            let response = self.clone().handle(request, || is_used.store(true, Ordering::Relaxed));
            // Boxed, so that an idle connection does not carry the room for a call.
            response.map(Ok::<_, Infallible>).boxed()
        });
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None).max_buf_size(LARGEST_READ);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));

        // One timer for the connection's life costs less than hyper's one for each request.
        let unused = async {
            sleep(KEYLESS_PATIENCE).await;
            let has_key = is_used.load(Ordering::Relaxed);
            while is_used.swap(false, Ordering::Relaxed) {
                sleep(IDLE_PATIENCE).await;
            }
            has_key
        };
        let may_finish = tokio::select! {
            biased;
            _ = &mut connection => false,
            () = self.connections.closing.cancelled() => true,
            has_key = unused => has_key,
        };
        if may_finish {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}
