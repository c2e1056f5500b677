//! Streamable HTTP in both eras, and the SSE transport of 2024-11-05.
//!
//! Both POST each message. Streamable HTTP answers in the POST's response, and the SSE transport on one
//! GET stream that all requests share.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_stream::try_stream;
use bytes::Bytes;
use futures_util::{Stream, stream};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Response};

use super::decode::{Decoder, Undecodable};
use super::events::{self, EventReader};
use super::http_client::HttpClient;
use crate::json::Encoded;
use crate::mcp::protocol::headers::{self, HeaderParam, Mirror};
use crate::mcp::protocol::{Message, MessageKind, Method, Version};
use crate::mcp::upstream::fault::Fault;
use crate::mcp::upstream::peer::HttpPeer;
use crate::net::{ResponseBody, ResponseLength};
use crate::telemetry::TraceContext;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");
const JSON_OR_EVENTS: HeaderValue = HeaderValue::from_static("application/json, text/event-stream");
const MODERN_VERSION: HeaderValue = HeaderValue::from_static(Version::MODERN.as_str());
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// The pause before a stream is resumed, unless the server names one.
const RESUME_PAUSE: Duration = Duration::from_millis(500);

/// One session with a remote server.
pub struct HttpTransport {
    client: HttpClient,
    decoder: Decoder,
    session_id: OnceLock<HeaderValue>,
    legacy_version: OnceLock<HeaderValue>,
}

/// A message that is ready to be posted.
struct Post {
    body: Encoded,
    /// Only a modern request has these.
    mirror: Option<Mirror>,
    trace: Option<TraceContext>,
    length: ResponseLength,
}

impl HttpTransport {
    pub fn new(peer: Arc<HttpPeer>, decoder: Decoder) -> Self {
        let (session_id, legacy_version) = Default::default();
        Self { client: HttpClient::new(peer), decoder, session_id, legacy_version }
    }

    /// Makes this an SSE transport, and returns its stream. That stream's first event says where to post.
    pub async fn open_sse(
        &mut self,
    ) -> Result<impl Stream<Item = Result<Result<Message, Undecodable>, Fault>> + use<>, Fault>
    {
        let mut reader = self.get(None).await?;
        while !self.is_sse() {
            let event = reader.next_event().await?;
            let event =
                event.ok_or_else(|| Fault::Unreadable("its stream names no endpoint".into()))?;
            self.client.endpoint =
                (event.event == "endpoint").then(|| event.data.trim().to_owned());
        }
        self.client.check_endpoint().await?;
        Ok(stream::try_unfold(reader, async |mut reader| {
            Ok(reader.next_message().await?.map(|received| (received, reader)))
        }))
    }

    pub fn is_sse(&self) -> bool {
        self.client.endpoint.is_some()
    }

    pub fn has_session_id(&self) -> bool {
        self.is_sse() || self.session_id.get().is_some()
    }

    pub fn set_version(&self, version: Version) {
        _ = self.legacy_version.set(HeaderValue::from_static(version.as_str()));
    }

    pub async fn send(&self, message: &Message) -> Result<(), Fault> {
        self.post(&Post::new(message, Method::Notify, &[])).await.map(drop)
    }

    /// Posts a request, and yields the messages of its response.
    pub fn request(
        self: Arc<Self>,
        request: &Message,
        method: Method,
        params: &[HeaderParam],
    ) -> impl Stream<Item = Result<Message, Fault>> + use<> {
        let post = Post::new(request, method, params);
        try_stream! {
            let (head, mut body) = self.post(&post).await?.into_parts();
            drop(post);
            if method == Method::Initialize && let Some(id) = head.headers.get(headers::SESSION_ID) {
                // A copy, which does not keep the connection's read buffer in memory.
                _ = HeaderValue::from_bytes(id.as_bytes()).map(|id| self.session_id.set(id));
            }
            let is_stream = is_event_stream(&head.headers);
            drop(head);
            if is_stream {
                let mut reader = Box::new(EventReader::new(body, &self.decoder));
                while let Some(message) = self.next_message(&mut reader).await? {
                    if message.kind() == MessageKind::Response {
                        reader.drain();
                        yield message;
                        break;
                    }
                    yield message;
                }
            } else {
                let bytes = self.decoder.pool.read(self.decoder.server, &mut body).await?;
                drop(body);
                if let Some(answer) = self.decode_answer(bytes)? {
                    yield answer;
                }
            }
        }
    }

    /// Opens the GET stream, or goes on where `earlier` ended.
    pub async fn get(&self, earlier: Option<Box<EventReader>>) -> Result<Box<EventReader>, Fault> {
        let Some(mut reader) = earlier else {
            return Ok(Box::new(EventReader::new(self.get_body(None).await?, &self.decoder)));
        };
        reader.resume(self.get_body(reader.last_event_id()).await?);
        Ok(reader)
    }

    pub async fn end_session(&self) {
        if self.session_id.get().is_some() {
            let add_headers = |headers: &mut HeaderMap| self.add_session(headers);
            _ = self
                .client
                .send(http::Method::DELETE, &Encoded::default(), ResponseLength::Short, add_headers)
                .await;
        }
    }

    async fn post(&self, post: &Post) -> Result<Response<ResponseBody>, Fault> {
        let add_headers = |headers: &mut HeaderMap| {
            headers.insert(CONTENT_TYPE, JSON);
            headers.insert(ACCEPT, JSON_OR_EVENTS);
            if let Some(mirror) = &post.mirror {
                headers.insert(headers::VERSION, MODERN_VERSION);
                mirror.add_to(headers);
            } else {
                self.add_session(headers);
            }
            if let Some(trace) = &post.trace {
                trace.add_to(headers);
            }
        };
        self.client.send(http::Method::POST, &post.body, post.length, add_headers).await
    }

    async fn get_body(&self, last_event_id: Option<HeaderValue>) -> Result<ResponseBody, Fault> {
        let add_headers = |headers: &mut HeaderMap| {
            headers.insert(ACCEPT, EVENT_STREAM);
            headers.extend(last_event_id.clone().map(|id| (LAST_EVENT_ID, id)));
            self.add_session(headers);
        };
        let response = self
            .client
            .send(http::Method::GET, &Encoded::default(), ResponseLength::Endless, add_headers)
            .await?;
        if !is_event_stream(response.headers()) {
            return Err(Fault::Unreadable("it is not an event stream".into()));
        }
        Ok(response.into_body())
    }

    /// The next message of a streamed response. `None` if the answer will come on the shared stream.
    async fn next_message(&self, reader: &mut EventReader) -> Result<Option<Message>, Fault> {
        loop {
            match reader.next_message().await {
                Ok(Some(received)) => {
                    return received.map(Some).map_err(|undecodable| undecodable.fault);
                }
                Ok(None) if self.is_sse() => return Ok(None),
                Ok(None) | Err(Fault::Lost(_)) => Box::pin(self.resume(reader)).await?,
                Err(fault) => return Err(fault),
            }
        }
    }

    /// A legacy server may close a stream before its answer, once the stream has an id to return with.
    async fn resume(&self, reader: &mut EventReader) -> Result<(), Fault> {
        const ENDED: &str = "its stream ended before the answer";
        let id = reader.last_event_id().filter(|_| self.legacy_version.get().is_some());
        let id = id.ok_or_else(|| Fault::Lost(ENDED.into()))?;
        tokio::time::sleep(reader.retry.unwrap_or(RESUME_PAUSE)).await;
        // Whatever fails now, the call has been sent.
        let lost = |fault| Fault::Lost(format!("{ENDED}, and could not be resumed: {fault}"));
        reader.resume(self.get_body(Some(id)).await.map_err(lost)?);
        Ok(())
    }

    /// The answer in a response's body. `None` if it will come on the shared stream.
    fn decode_answer(&self, body: Bytes) -> Result<Option<Message>, Fault> {
        let decoded = self.decoder.decode(&body).map_err(|undecodable| undecodable.fault);
        let is_response = |message: &Message| message.kind() == MessageKind::Response;
        if self.is_sse() {
            // Some SSE servers answer here after all. Others put a receipt here that looks like an answer.
            let is_receipt = |it: &Message| {
                it.id().is_none() || it.result().is_some_and(|it| it.get("ack").is_some())
            };
            return Ok(decoded.ok().filter(|message| is_response(message) && !is_receipt(message)));
        }
        match decoded {
            Ok(answer) if is_response(&answer) => Ok(Some(answer)),
            Ok(_) => Err(Fault::Unreadable("it is not a response".into())),
            Err(_) if body.trim_ascii_start().starts_with(b"<") => Err(Fault::Unreadable(
                "it is a web page, so the url is not an MCP address; check the url".into(),
            )),
            Err(fault) => events::answer_in(body, &self.decoder).map(Some).ok_or(fault),
        }
    }

    fn add_session(&self, headers: &mut HeaderMap) {
        headers
            .extend(self.legacy_version.get().map(|version| (headers::VERSION, version.clone())));
        headers.extend(self.session_id.get().map(|id| (headers::SESSION_ID, id.clone())));
    }
}

impl Post {
    fn new(message: &Message, method: Method, params: &[HeaderParam]) -> Self {
        let mirror = message.is_modern().then(|| Mirror::of(message, params));
        let length =
            if method == Method::Listen { ResponseLength::Endless } else { ResponseLength::Short };
        Self { body: message.encode(), mirror, length, trace: message.trace_context() }
    }
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    kind.get(..EVENT_STREAM.len())
        .is_some_and(|kind| kind.eq_ignore_ascii_case(EVENT_STREAM.as_bytes()))
}
