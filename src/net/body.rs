//! A response's body, unpacked if the server has compressed it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::pool::{ConnectionPool, InUse, ResponseLength, SendError};
use super::unpack::Unpacked;
use crate::body;
use crate::json::Encoded;

/// What a server sends after the head of its response.
pub type ResponseBody = Unpacked<PooledBody>;

/// Reading it drives its connection, and dropping it early closes that connection.
pub struct PooledBody {
    /// Declared first, so that it is dropped before the connection is checked for reuse.
    incoming: Incoming,
    connection: InUse,
}

impl ConnectionPool {
    /// Sends `request`, whose URI is absolute, and returns once the response's head has arrived.
    pub async fn send(
        self: &Arc<Self>,
        request: Request<Encoded>,
        length: ResponseLength,
    ) -> Result<Response<ResponseBody>, SendError> {
        let request = request.map(|encoded| body::at_hand(encoded.into_buf()));
        let (head, mut body) = self.exchange(request, length).await?.into_parts();
        // valetkey asks for no encoding, but some gateways compress every reply. What stays packed is
        // reported when it cannot be parsed.
        _ = body.unpack(&head.headers);
        Ok(Response::from_parts(head, body))
    }

    /// Like [`Self::send`], for any body. The response stays in its encoding.
    pub async fn exchange(
        self: &Arc<Self>,
        request: Request<body::Body>,
        length: ResponseLength,
    ) -> Result<Response<ResponseBody>, SendError> {
        let (response, connection) = self.send_raw(request, length).await?;
        Ok(response.map(|incoming| Unpacked::new(PooledBody { incoming, connection })))
    }
}

impl Body for PooledBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        task: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { incoming, connection } = self.get_mut();
        let mut next = |context: &mut Context| Pin::new(&mut *incoming).poll_frame(context);
        match connection.driver() {
            Some(driver) => driver.poll(task, next),
            None => next(task),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
