//! Accepts the admin port's connections. Anybody in the pod can open one, so they are few and small.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::{self, JoinHandle};

const MOST_CONNECTIONS: usize = 128;
const LARGEST_HEAD: usize = 32 * 1024;
/// For a request's head, and so also between two requests.
const PATIENCE: Duration = Duration::from_secs(20);

/// One connection too many closes the oldest. If it had to wait, whoever filled the port would fail
/// the liveness probe.
pub async fn serve(mut listener: TcpListener, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(LARGEST_HEAD);
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        // Unlike tokio's own, this waits out a lack of file descriptors.
        let (stream, _) = Listener::accept(&mut listener).await;
        open.retain(|connection| !connection.is_finished());
        if open.len() == MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let service = TowerToHyperService::new(router.clone());
        open.push_back(task::spawn(http.serve_connection(TokioIo::new(stream), service)));
        // A flood must not push a connection out before its first turn.
        task::yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn a_head_that_never_ends_is_given_up() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        tokio::spawn(serve(listener, Router::new()));
        stream.write_all(b"GET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n").await.unwrap();
        stream.read_u8().await.unwrap();

        tokio::time::pause();
        tokio::time::sleep(PATIENCE * 2).await;
        tokio::time::resume();

        let mut rest = Vec::new();
        assert!(tokio::time::timeout(PATIENCE / 2, stream.read_to_end(&mut rest)).await.is_ok());
    }
}
