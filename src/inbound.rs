//! The agent's side of HTTP, for each era. It ends in a [`Call`].

mod conversations;
mod identity;
mod keys;
mod legacy;
mod listener;
mod modern;
mod origin;
mod read;
mod relay;
mod response;

use std::sync::Arc;
use std::time::Duration;

use http::header::ACCEPT;
use http::request::Parts;
use http::{Request, StatusCode};
use http_body::Body as _;
use hyper::body::Incoming;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use self::conversations::Conversations;
use self::keys::Key;
pub use self::keys::{Keys, new_key};
use self::listener::Connections;
use self::response::{Refusal, Response};
use crate::buffer::{self, Pool};
use crate::config::{Config, Settings};
use crate::mcp::{Call, SpanHeaders, headers};
use crate::proxy::Gateway;

/// How long the rest of a refused request is thrown away. A client that is cut off while it sends
/// never reads why.
const LINGER: Duration = Duration::from_secs(2);

/// The agent's port.
pub struct Door {
    pub keys: Keys,
    gateway: Arc<Gateway>,
    conversations: Conversations,
    allowed_origins: Vec<String>,
    bodies: Arc<Pool>,
    calls: TaskTracker,
    most_calls: usize,
    connections: Connections,
}

/// A request that has a good key, before its body is read.
struct Visit {
    head: Parts,
    key: Arc<Key>,
    endpoint: Option<String>,
}

impl Door {
    pub fn new(settings: &Settings, config: &Config, gateway: Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self {
            keys: Keys::new(config),
            gateway,
            conversations: Conversations::default(),
            allowed_origins: settings.allowed_origins.clone(),
            bodies: Pool::new(settings.max_request_bytes, settings.max_buffered_bytes),
            calls: TaskTracker::new(),
            most_calls: settings.max_calls_in_flight,
            connections: Connections::new(settings.max_calls_in_flight),
        })
    }

    /// Refuses new calls. Answers, retries and cancellations still get in, since calls in flight may need them.
    /// Returns whether any are in flight.
    pub fn stop_admitting(&self) -> bool {
        self.calls.close();
        self.has_calls()
    }

    pub async fn calls_finished(&self) {
        // A call moves between the two as it asks and is answered.
        while self.has_calls() {
            self.gateway.parked_calls().wait().await;
            self.calls.wait().await;
        }
    }

    fn has_calls(&self) -> bool {
        !self.calls.is_empty() || !self.gateway.parked_calls().is_empty()
    }

    /// `on_key` is called once the request has shown a good key.
    async fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
        on_key: impl FnOnce(),
    ) -> Response {
        let (head, mut body) = request.into_parts();
        let served = async {
            let visit = self.identify(head).await?;
            on_key();
            self.serve(visit, &mut body).await
        };
        let response = served.await.unwrap_or_else(Refusal::into_response);
        if !response.status().is_success() && !body.is_end_stream() {
            buffer::discard(body, LINGER);
        }
        response
    }

    async fn identify(&self, head: Parts) -> Result<Visit, Refusal> {
        origin::check(&head.headers, &self.allowed_origins)?;
        let endpoint = match head.uri.path().trim_end_matches('/').strip_prefix("/mcp") {
            Some("") => None,
            Some(rest) if rest.starts_with('/') => Some(rest[1..].to_owned()),
            _ => return Err(Refusal::new(StatusCode::NOT_FOUND, "Use /mcp or /mcp/SERVER")),
        };
        let key = self.keys.find(&head.headers).await?;
        Ok(Visit { head, key, endpoint })
    }

    async fn serve(
        self: &Arc<Self>,
        visit: Visit,
        body: &mut Incoming,
    ) -> Result<Response, Refusal> {
        match visit.head.method {
            http::Method::POST => {
                let message = read::message(&self.bodies, body).await?;
                let id = message.id().cloned();
                let served = match modern::is_modern(&message, &visit.head.headers) {
                    true => modern::post(self, visit, message).await,
                    false => legacy::post(self, visit, message).await,
                };
                served.map_err(|refusal| refusal.answering(id))
            }
            _ if modern::names_version(&visit.head.headers) => {
                Err(Refusal::method_not_allowed("POST"))
            }
            http::Method::GET => legacy::get(self, visit).await,
            http::Method::DELETE => legacy::delete(self, visit).await,
            _ => Err(Refusal::method_not_allowed("POST, GET, DELETE")),
        }
    }

    /// A place among the calls in flight.
    fn admit(&self, call: &Call) -> Result<TaskTrackerToken, Refusal> {
        let token = self.calls.token();
        if self.calls.is_closed() && call.request.param("requestState").is_none() {
            return Err(Refusal::busy("valetkey is shutting down"));
        }
        if self.calls.len() > self.most_calls {
            let cause = format!("{} calls are already in flight", self.most_calls);
            return Err(Refusal::busy(cause + " (VALETKEY_MAX_CALLS_IN_FLIGHT)"));
        }
        Ok(token)
    }

    /// Passes on what needs no answer.
    async fn tell(&self, call: Call) -> Response {
        _ = self.gateway.call(call).await;
        response::empty(StatusCode::ACCEPTED)
    }
}

impl Visit {
    fn takes_events(&self) -> bool {
        let kinds =
            self.head.headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        kinds.into_iter().any(|kinds| kinds.contains(response::EVENT_STREAM))
    }

    fn span_headers(&self) -> SpanHeaders {
        let header = |name| self.head.headers.get(name).cloned();
        SpanHeaders {
            traceparent: header(headers::TRACEPARENT),
            tracestate: header(headers::TRACESTATE),
            session_id: None,
        }
    }
}
