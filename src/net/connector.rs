//! Opens a connection to a server: directly, or through the forward proxy.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use http::uri::Scheme;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt, service_fn};

use super::{CONNECT_TIMEOUT, proxy, tls};

#[derive(Clone)]
pub struct Connector {
    tcp: HttpConnector,
    server_tls: Arc<ClientConfig>,
}

impl Connector {
    pub fn new() -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        Self { tcp, server_tls: Arc::new(tls::for_servers()) }
    }
}

impl Service<Uri> for Connector {
    type Response = MaybeHttpsStream<Link>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let tcp = self.tcp.clone();
        let link = service_fn(move |target| Link::open(tcp.clone(), target));
        let connecting = HttpsConnector::from((link, self.server_tls.clone())).call(target);
        Box::pin(async move {
            let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
            connected.map_err(|_| format!("no connection within {CONNECT_TIMEOUT:?}"))?
        })
    }
}

/// A byte stream that reaches the server, beneath the server's own TLS.
pub struct Link {
    stream: MaybeHttpsStream<TokioIo<TcpStream>>,
    /// A proxy reads the requests, so each must name its whole URL.
    read_by_proxy: bool,
}

impl Link {
    async fn open(tcp: HttpConnector, target: Uri) -> Result<Self, BoxError> {
        let Some(proxy) = proxy::find(&target) else {
            let stream = MaybeHttpsStream::Http(tcp.oneshot(target).await?);
            return Ok(Self { stream, read_by_proxy: false });
        };
        let to_proxy = HttpsConnector::from((tcp, tls::for_proxies()));
        let read_by_proxy = target.scheme() == Some(&Scheme::HTTP);
        let stream = if read_by_proxy {
            to_proxy.oneshot(proxy.uri().clone()).await
        } else {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
            if let Some(login) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(login.clone());
            }
            tunnel.oneshot(target).await.map_err(BoxError::from)
        };
        let stream = stream.map_err(|error| {
            format!("the proxy {} failed: {}", proxy.uri(), super::root_cause(error.as_ref()))
        })?;
        Ok(Self { stream, read_by_proxy })
    }
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.read_by_proxy)
    }
}

impl Read for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl Write for Link {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
