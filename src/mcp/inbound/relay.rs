//! Carries one call's reply to the agent, as JSON or as an event stream.

use std::sync::Arc;
use std::time::Duration;

use bytestring::ByteString;
use futures_util::future::Either;
use futures_util::stream::{self, Abortable};
use futures_util::{Stream, StreamExt};
use http::StatusCode;
use tokio::time::timeout;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::endpoint::Inbound;
use super::response::{self, Refusal, Response};
use super::sessions::{AgentSession, CancelGuard};
use crate::guard::KeyId;
use crate::json::Json;
use crate::mcp::call::{Call, Reply};
use crate::mcp::protocol::{Caller, Era, Event, LogLevel, Message, MessageKind, Method, notice};
use crate::shared::SlotKind;

/// A call that is silent for this long becomes a stream, on which comments keep the agent waiting.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

/// The agent's end of a call.
pub struct Relay {
    /// `None` once the call has ended.
    running: Option<Running>,
    inbound: Arc<Inbound>,
    key: KeyId,
    endpoint: Option<ByteString>,
    /// The request's id. A GET has none.
    id: Option<Json>,
    /// A modern request's own level. A legacy agent's is in its session.
    log_level: Option<LogLevel>,
    is_modern: bool,
}

struct Running {
    events: Either<Abortable<Reply>, Reply>,
    /// Over HTTP, only a legacy agent has a session.
    cancel_guard: Option<CancelGuard>,
    _slot: TaskTrackerToken,
}

impl Relay {
    pub fn call(
        inbound: &Arc<Inbound>,
        call: Call,
        session: Option<Arc<AgentSession>>,
    ) -> Result<Self, Refusal> {
        let slot = inbound.acquire_slot(match call.method {
            Method::Listen => SlotKind::Stream,
            _ if call.request.param("requestState").is_some() => SlotKind::Retry,
            _ => SlotKind::Call,
        })?;
        let relay = Self::new(inbound, &call.caller, call.request.id().cloned());
        Ok(relay.start(inbound.gateway.call(call), session, slot))
    }

    pub fn listen(
        inbound: &Arc<Inbound>,
        caller: Caller,
        session: Arc<AgentSession>,
    ) -> Result<Self, Refusal> {
        let slot = inbound.acquire_slot(SlotKind::Stream)?;
        Ok(Self::new(inbound, &caller, None).start(
            inbound.gateway.listen(caller),
            Some(session),
            slot,
        ))
    }

    /// JSON if the answer is all that there is to send and comes soon, and otherwise a stream.
    pub async fn respond(mut self, takes_events: bool) -> Response {
        if !takes_events {
            let answer = self.next(false).await;
            return answer.map_or_else(
                || response::empty(StatusCode::NO_CONTENT),
                |answer| self.json(answer),
            );
        }
        match timeout(KEEP_ALIVE_INTERVAL, self.next(true)).await {
            Ok(Some(answer)) if answer.kind() == MessageKind::Response => self.json(answer),
            first => self.stream(first.ok().flatten()),
        }
    }

    /// For a GET. Its acknowledgement is for no agent, but shows that the servers are listened to.
    pub async fn respond_with_stream(mut self) -> Result<Response, Refusal> {
        match self.next(true).await {
            Some(_acknowledgement) => Ok(self.stream(None)),
            None => Err(Refusal::new(StatusCode::NOT_FOUND, "There is no stream at this address")),
        }
    }

    /// Every message for the agent, for a transport that needs no keep-alive.
    pub fn messages(self) -> impl Stream<Item = Message> {
        stream::unfold(self, async |mut relay| Some((relay.next(true).await?, relay)))
    }

    fn new(inbound: &Arc<Inbound>, caller: &Caller, id: Option<Json>) -> Self {
        let is_modern = caller.era() == Era::Modern;
        let (key, endpoint, log_level) =
            (caller.principal.key, caller.endpoint.clone(), caller.log_level);
        Self { running: None, inbound: inbound.clone(), key, endpoint, id, log_level, is_modern }
    }

    fn start(
        mut self,
        reply: Reply,
        session: Option<Arc<AgentSession>>,
        slot: TaskTrackerToken,
    ) -> Self {
        let (events, cancel_guard) = match session {
            Some(session) => {
                let (events, abort) = stream::abortable(reply);
                (events.left_stream(), Some(session.register(self.id.clone(), abort)))
            }
            None => (reply.right_stream(), None),
        };
        self.running = Some(Running { events, cancel_guard, _slot: slot });
        self
    }

    fn json(&self, answer: Message) -> Response {
        let is_unknown =
            |server: &ByteString| self.inbound.gateway.snapshot().upstream(server).is_none();
        let status = match answer.error_code() {
            Some(_) if self.endpoint.as_ref().is_some_and(is_unknown) => StatusCode::NOT_FOUND,
            Some(code) if self.is_modern => response::modern_status(code),
            _ => StatusCode::OK,
        };
        response::json(status, answer)
    }

    fn stream(self, first: Option<Message>) -> Response {
        let rest = stream::unfold(self, async |mut relay| {
            let next = match timeout(KEEP_ALIVE_INTERVAL, relay.next(true)).await {
                Ok(message) => Some(message?),
                Err(_silent) => None,
            };
            Some((next, relay))
        });
        response::events(stream::iter([first]).chain(rest))
    }

    /// The next message for the agent. Without a stream, that is only the answer.
    async fn next(&mut self, has_stream: bool) -> Option<Message> {
        loop {
            let answer = match self.running.as_mut()?.events.next().await {
                Some(Event::Notice(notice)) if has_stream && self.wants(&notice) => {
                    return Some(notice);
                }
                Some(Event::Question(question)) if has_stream => {
                    self.inbound.sessions.await_answer(
                        self.key,
                        question.request.id()?,
                        question.answer,
                    );
                    return Some(question.request);
                }
                Some(Event::Notice(_) | Event::Question(_)) => continue,
                Some(Event::Answer(answer)) => Some(answer),
                None => None,
            };
            self.running = None;
            return Some(answer?.with_id(self.id.clone()?));
        }
    }

    fn wants(&self, notice: &Message) -> bool {
        if notice.method() != notice::LOG {
            return true;
        }
        let lowest = match self.running.as_ref().and_then(|running| running.cancel_guard.as_ref()) {
            Some(cancel_guard) if !self.is_modern => {
                cancel_guard.session.state.lock().log_level.or(Some(LogLevel::Debug))
            }
            _ => self.log_level,
        };
        let level = notice.param("level").and_then(Json::read).unwrap_or(LogLevel::Info);
        lowest.is_some_and(|lowest| level >= lowest)
    }
}

impl Drop for Relay {
    /// A legacy agent cancels a call with a notification, and may well disconnect without meaning that.
    fn drop(&mut self) {
        if let Some(mut running) =
            self.running.take().filter(|_| !self.is_modern && self.id.is_some())
        {
            tokio::spawn(async move {
                while running.events.next().await.is_some() {}
                drop(running);
            });
        }
    }
}
