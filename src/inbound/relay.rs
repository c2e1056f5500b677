//! Carries one call's reply to the agent, as JSON or as an event stream.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, Abortable};
use futures_util::{FutureExt, StreamExt};
use http::StatusCode;
use tokio::time::timeout;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Door;
use super::conversations::RunningKey;
use super::keys::Key;
use super::response::{self, Refusal, Response};
use crate::mcp::notice;
use crate::mcp::{Call, Caller, Era, Event, Events, Json, Kind, LogLevel, Message, Method, Reply};

/// A call that is silent for this long becomes a stream, on which comments keep the agent waiting.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

pub struct Relay {
    /// `None` once the call has ended.
    running: Option<Running>,
    door: Arc<Door>,
    caller: Arc<Caller>,
    id: Option<Json>,
}

struct Running {
    events: Events,
    /// A legacy agent cancels with a notification, and may well disconnect without meaning that.
    survives_disconnect: bool,
    _place: Place,
}

struct Place {
    registered: Option<(Arc<Door>, RunningKey)>,
    _token: TaskTrackerToken,
}

impl Relay {
    pub fn start(door: &Arc<Door>, call: Call, key: &Key) -> Result<Self, Refusal> {
        let mut place = Place { registered: None, _token: door.admit(&call)? };
        let (caller, id) = (call.caller.clone(), call.request.id().cloned());
        let (is_legacy, is_listening) = (call.era() == Era::Legacy, call.method == Method::Listen);

        let mut events = door.gateway.call(call).map(Reply::events).flatten_stream().boxed();
        if is_listening {
            events = events.take_until(key.ended()).boxed();
        }
        if is_legacy {
            let (abort, registration) = stream::AbortHandle::new_pair();
            let key = door.conversations.begin_call(caller.conversation, id.clone(), abort);
            place.registered = Some((door.clone(), key));
            events = Abortable::new(events, registration).boxed();
        }
        let running =
            Running { events, survives_disconnect: is_legacy && !is_listening, _place: place };
        Ok(Self { running: Some(running), door: door.clone(), caller, id })
    }

    /// JSON if the answer is all that there is to send and comes soon, and otherwise a stream.
    pub async fn respond(mut self, takes_events: bool) -> Response {
        if !takes_events {
            return match self.next(false).await {
                Some(answer) => self.json(&answer),
                None => response::empty(StatusCode::NO_CONTENT),
            };
        }
        match timeout(KEEP_ALIVE, self.next(true)).await {
            Ok(Some(answer)) if answer.kind() == Kind::Response => self.json(&answer),
            first => self.stream(first.ok().flatten()),
        }
    }

    /// For a GET. Its acknowledgement is for no agent, but shows that the servers are listened to.
    pub async fn respond_with_stream(mut self) -> Result<Response, Refusal> {
        match self.next(true).await {
            Some(message) if message.method() == notice::ACKNOWLEDGED => Ok(self.stream(None)),
            _ => Err(Refusal::new(StatusCode::NOT_FOUND, "There is no stream at this address")),
        }
    }

    fn json(&self, answer: &Message) -> Response {
        let code = answer.error_code();
        let names_no_server = || {
            let named = self.caller.endpoint.as_ref();
            named.is_some_and(|server| !self.door.gateway.upstreams().contains_key(server))
        };
        let status = match code {
            Some(_) if names_no_server() => StatusCode::NOT_FOUND,
            Some(code) if self.caller.version.era() == Era::Modern => response::modern_status(code),
            _ => StatusCode::OK,
        };
        response::json(status, answer)
    }

    fn stream(self, first: Option<Message>) -> Response {
        let rest = stream::unfold(self, |mut relay| async move {
            let next = match timeout(KEEP_ALIVE, relay.next(true)).await {
                // A GET has no request that an answer could belong to.
                Ok(Some(answer)) if answer.kind() == Kind::Response && relay.id.is_none() => {
                    return None;
                }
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
                    let key = self.caller.principal.key;
                    self.door.conversations.await_answer(
                        key,
                        question.request.id()?,
                        question.answer,
                    );
                    return Some(question.request);
                }
                Some(Event::Notice(_) | Event::Question(_)) => continue,
                Some(Event::Final(answer)) => Some(answer),
                Some(Event::Failed(_)) | None => None,
            };
            self.running = None;
            return Some(answer?.with_id(self.id.clone().unwrap_or_else(|| Json::of(()))));
        }
    }

    fn wants(&self, notice: &Message) -> bool {
        if notice.method() != notice::LOG {
            return true;
        }
        let lowest = match self.caller.version.era() {
            Era::Modern => self.caller.log_level,
            Era::Legacy => self
                .door
                .conversations
                .log_level(self.caller.conversation)
                .or(Some(LogLevel::Debug)),
        };
        let level = notice.param("level").and_then(Json::read).unwrap_or(LogLevel::Info);
        lowest.is_some_and(|lowest| level >= lowest)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some(mut running) = self.running.take().filter(|running| running.survives_disconnect)
        {
            tokio::spawn(async move {
                while running.events.next().await.is_some_and(|event| !event.is_last()) {}
                drop(running);
            });
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some((door, key)) = &self.registered {
            door.conversations.finish_call(*key);
        }
    }
}
