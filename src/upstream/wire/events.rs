//! Reads a server's event stream.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use sse_core::{SseDecoder, SseEvent};
use tracing::debug;

use crate::buffer::{self, Lease, Pool};
use crate::mcp::Message;
use crate::upstream::fault::Fault;

/// How long a stream may go on after its answer before its connection is given up.
const DRAIN_PATIENCE: Duration = Duration::from_secs(1);

/// The decoder gives every later event as much room as its largest took, so it is replaced after this.
const LARGE_EVENT: usize = 64 * 1024;
const BLANK_LINES: [&[u8]; 3] = [b"\n\n", b"\n\r\n", b"\r\r"];

pub struct EventReader {
    body: Incoming,
    decoder: SseDecoder,
    unread: Bytes,
    pool: Arc<Pool>,
    /// Covers what the decoder holds of the event that it is reading.
    lease: Lease,
    decoded: usize,
    /// The pause that the server asks for before a reconnection.
    pub retry: Option<Duration>,
}

impl EventReader {
    pub fn new(body: Incoming, pool: &Arc<Pool>) -> Self {
        Self {
            body,
            decoder: decoder(pool),
            unread: Bytes::new(),
            pool: pool.clone(),
            lease: pool.lease(),
            decoded: 0,
            retry: None,
        }
    }

    pub fn last_event_id(&self) -> Option<HeaderValue> {
        self.decoder.last_event_id().filter(|id| !id.is_empty())?.parse().ok()
    }

    /// Goes on with the same stream in a new response.
    pub fn resume(mut self, body: Incoming) -> Self {
        self.decoder.reconnect();
        Self { body, unread: Bytes::new(), decoded: 0, ..self }
    }

    /// The next event's name and data, or `None` at the stream's end.
    pub async fn next_event(&mut self) -> Result<Option<(String, Bytes)>, Fault> {
        loop {
            let before = self.unread.len();
            let ends_event = BLANK_LINES.iter().any(|blank| self.unread.ends_with(blank));
            let event = self.decoder.next(&mut self.unread);
            self.decoded += before - self.unread.len();
            match event {
                Some(Ok(SseEvent::Message(event))) => {
                    if event.data.len() > LARGE_EVENT {
                        self.decoder = decoder(&self.pool);
                        self.decoder.reconnect_with_id(event.last_event_id);
                    }
                    self.decoded = 0;
                    let lease = std::mem::replace(&mut self.lease, self.pool.lease());
                    return Ok(Some((event.event.into_owned(), lease.hold(event.data.into()))));
                }
                Some(Ok(SseEvent::Retry(ms))) => {
                    self.retry = Some(Duration::from_millis(ms.into()))
                }
                Some(Err(_)) => return Err(buffer::Error::TooLarge(self.pool.largest()).into()),
                None => {
                    // Comments that keep a stream alive would otherwise add up for as long as it lasts.
                    if ends_event {
                        (self.decoded, self.lease) = (0, self.pool.lease());
                    }
                    self.lease.cover(self.decoded.min(self.pool.largest()))?;
                    let Some(frame) = self.body.frame().await else { return Ok(None) };
                    self.unread =
                        frame.map_err(buffer::Error::from)?.into_data().unwrap_or_default();
                }
            }
        }
    }

    /// Skips events that hold no message, such as the empty one that only gives the stream an id.
    pub async fn next_message(&mut self) -> Result<Option<Message>, Fault> {
        while let Some((name, data)) = self.next_event().await? {
            if name == "message" && !data.trim_ascii().is_empty() {
                match Message::parse(data) {
                    Ok(message) => return Ok(Some(message)),
                    Err(malformed) => debug!("skipped an event: {malformed}"),
                }
            }
        }
        Ok(None)
    }

    /// Reads to the end in the background, because only then can the connection be used again.
    pub fn drain(self) {
        buffer::discard(self.body, DRAIN_PATIENCE);
    }
}

fn decoder(pool: &Pool) -> SseDecoder {
    SseDecoder::with_limit(NonZeroUsize::new(pool.largest()).unwrap_or(NonZeroUsize::MIN))
}
