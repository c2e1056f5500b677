//! The body of any HTTP message that valetkey sends, to an agent or to a server.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use futures_util::future::OptionFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body::{Frame, SizeHint};
use http_body_util::Full;
use tower::BoxError;

use crate::wake;

pub const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// A larger body would leave the CPU's cache while it waits.
const MAX_BATCHED_BYTES: u64 = 16 * 1024;

/// hyper reads the next request into the map of the last response, so that gets room for a request's headers.
const HEADER_CAPACITY: usize = 12;

/// Up to three buffers, which leave in one write without being copied together.
pub type Data = Chain<Bytes, Chain<Bytes, Bytes>>;

/// A message's bytes.
pub enum Body {
    AtHand(Full<Data>),
    /// An error breaks the message off, so that its reader cannot take it for complete.
    Streamed(BoxStream<'static, Result<Data, BoxError>>),
}

pub fn data(first: Bytes, second: Bytes) -> Data {
    first.chain(second.chain(Bytes::new()))
}

pub fn whole(bytes: Bytes) -> Body {
    at_hand(data(bytes, Bytes::new()))
}

pub fn at_hand(data: Data) -> Body {
    Body::AtHand(Full::new(data))
}

pub fn streamed(parts: impl Stream<Item = Result<Data, BoxError>> + Send + 'static) -> Body {
    Body::Streamed(parts.boxed())
}

impl Body {
    /// Yields once before this is written, so that the calls that are ready write back to back and their
    /// peer wakes once. A body that is known to be large does not wait.
    pub fn yield_to_batch_writes(&self) -> impl Future + use<> {
        let is_small = http_body::Body::size_hint(self).lower() <= MAX_BATCHED_BYTES;
        OptionFuture::from(is_small.then(wake::requeue))
    }
}

impl http_body::Body for Body {
    type Data = Data;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        task: &mut Context,
    ) -> Poll<Option<Result<Frame<Data>, BoxError>>> {
        match self.get_mut() {
            Self::AtHand(data) => Pin::new(data).poll_frame(task).map_err(Into::into),
            Self::Streamed(parts) => parts.poll_next_unpin(task).map_ok(Frame::data),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::AtHand(data) if data.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        if let Self::AtHand(data) = self { data.size_hint() } else { SizeHint::default() }
    }
}

pub fn response<B>(status: StatusCode, content_type: &'static str, body: B) -> Response<B> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().reserve(HEADER_CAPACITY);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
