//! Streamable HTTP, in both eras.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_stream::try_stream;
use futures_util::Stream;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use hyper::body::Incoming;

use super::events::EventReader;
use super::http::{Http, is_event_stream, json_body};
use crate::mcp::{self, Entry, Kind, Message, Version, headers, meta};
use crate::rope::Rope;
use crate::telemetry::call::Trace;
use crate::upstream::fault::Fault;

const JSON_OR_EVENTS: HeaderValue = HeaderValue::from_static("application/json, text/event-stream");

/// The pause before a stream is resumed, unless the server names one.
const RESUME_PAUSE: Duration = Duration::from_millis(500);

pub struct Streamable {
    http: Arc<Http>,
    session_id: OnceLock<HeaderValue>,
    legacy_version: OnceLock<Version>,
}

impl Streamable {
    pub fn new(http: Arc<Http>) -> Self {
        Self { http, session_id: OnceLock::new(), legacy_version: OnceLock::new() }
    }

    pub fn agree_on(&self, version: Version) {
        _ = self.legacy_version.set(version);
    }

    pub async fn send(&self, message: &Message) -> Result<(), Fault> {
        self.post(message, None, &Trace::default()).await.map(drop)
    }

    pub fn request(
        self: Arc<Self>,
        request: Message,
        tool: Option<Arc<Entry>>,
        trace: Trace,
    ) -> impl Stream<Item = Result<Message, Fault>> {
        try_stream! {
            let response = self.post(&request, tool.as_deref(), &trace).await?;
            if request.method() == mcp::Method::Initialize.name()
                && let Some(id) = response.headers().get(headers::SESSION_ID)
            {
                _ = self.session_id.set(id.clone());
            }
            drop(request);

            if is_event_stream(&response) {
                let mut reader = Box::new(EventReader::new(response.into_body(), &self.http.replies));
                let answer = loop {
                    match reader.next_message().await {
                        Ok(Some(message)) if message.kind() == Kind::Response => break message,
                        Ok(Some(message)) => yield message,
                        Ok(None) | Err(Fault::Lost(_)) => {
                            *reader = Box::pin(self.resume(*reader, &trace)).await?;
                        }
                        Err(fault) => Err(fault)?,
                    }
                };
                reader.drain();
                yield answer;
            } else {
                let body = self.http.replies.read(&mut response.into_body()).await?;
                let answer = Message::parse(body).map_err(|why| Fault::Unreadable(why.to_string()))?;
                if answer.kind() != Kind::Response {
                    Err(Fault::Unreadable("it is not a response".into()))?;
                }
                yield answer;
            }
        }
    }

    /// Opens the GET stream, or goes on where `earlier` ended.
    pub async fn get(
        &self,
        earlier: Option<EventReader>,
        trace: &Trace,
    ) -> Result<EventReader, Fault> {
        let last_event_id = earlier.as_ref().and_then(EventReader::last_event_id);
        let add = |headers: &mut HeaderMap| {
            self.add_session(headers);
            headers.extend(last_event_id.clone().map(|id| (LAST_EVENT_ID, id)));
        };
        let body = self.http.get_events(trace, add).await?;
        Ok(match earlier {
            Some(reader) => reader.resume(body),
            None => EventReader::new(body, &self.http.replies),
        })
    }

    pub async fn end_session(&self) {
        if self.session_id.get().is_some() {
            let build = |headers: &mut HeaderMap| {
                self.add_session(headers);
                Rope::default()
            };
            _ = self.http.send(Method::DELETE, None, &Trace::default(), build).await;
        }
    }

    /// A legacy server may close a stream before its answer, once the stream has an id to return with.
    async fn resume(&self, reader: EventReader, trace: &Trace) -> Result<EventReader, Fault> {
        const ENDED: &str = "its stream ended before the answer";
        if self.legacy_version.get().is_none() || reader.last_event_id().is_none() {
            return Err(Fault::Lost(ENDED.into()));
        }
        tokio::time::sleep(reader.retry.unwrap_or(RESUME_PAUSE)).await;
        // Whatever fails now, the call has been sent.
        let lost = |fault| Fault::Lost(format!("{ENDED}, and could not be resumed: {fault}"));
        self.get(Some(reader), trace).await.map_err(lost)
    }

    async fn post(
        &self,
        message: &Message,
        tool: Option<&Entry>,
        trace: &Trace,
    ) -> Result<Response<Incoming>, Fault> {
        let build = |headers: &mut HeaderMap| {
            headers.insert(ACCEPT, JSON_OR_EVENTS);
            if message.meta_value(meta::VERSION).is_some() {
                headers
                    .insert(headers::VERSION, HeaderValue::from_static(Version::MODERN.as_str()));
                headers::mirror(message, tool.map_or(&[], |tool| &tool.marks), headers);
            } else {
                self.add_session(headers);
            }
            json_body(message, headers)
        };
        match self.http.send(Method::POST, None, trace, build).await {
            Err(Fault::Rejected { status: StatusCode::NOT_FOUND, .. })
                if self.session_id.get().is_some() =>
            {
                Err(Fault::SessionGone)
            }
            response => response,
        }
    }

    fn add_session(&self, headers: &mut HeaderMap) {
        let version = self.legacy_version.get().map(|it| HeaderValue::from_static(it.as_str()));
        headers.extend(version.map(|version| (headers::VERSION, version)));
        headers.extend(self.session_id.get().map(|id| (headers::SESSION_ID, id.clone())));
    }
}

const LAST_EVENT_ID: http::HeaderName = http::HeaderName::from_static("last-event-id");
