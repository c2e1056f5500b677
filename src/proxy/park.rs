//! Lets a modern agent answer a question that was asked in the middle of a call.
//!
//! Such an agent takes no requests. So the call is parked, still running, and the agent gets
//! `input_required` with a handle as its `requestState`. Its retry brings the answer and takes the
//! rest of the call.

use std::sync::Arc;

use async_stream::stream;
use futures_util::{Stream, StreamExt, stream};
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::layer::{Stack, Stage};
use crate::mcp::{Call, Era, Event, Events, Failure, Json, KeyId, Message, Method, Outcome};
use crate::mcp::{Question, Reply, meta, notice, translate};

/// Past this, a key's oldest parked call is cancelled.
const MOST_FOR_A_KEY: usize = 64;
const MOST_PARKED: usize = 1024;

/// Larger arguments must come back as the same text, and not only as the same value.
const LARGEST_COMPARED: usize = 64 * 1024;

pub struct Park {
    pub server: Arc<str>,
    pub parking: Arc<Parking>,
}

pub struct Parking {
    /// Tells this process's handles from a server's own state, even if that server is a valetkey.
    prefix: String,
    /// By handle, oldest first.
    calls: Mutex<IndexMap<String, Parked>>,
    /// Counts them for a shutdown, which waits for them as for any call that has begun.
    pub waiting: TaskTracker,
}

struct Parked {
    ticket: Ticket,
    question: Question,
    rest: Events,
    _expiry: AbortOnDropHandle<()>,
    _counted: TaskTrackerToken,
}

/// What a retry must have in common with the call.
#[derive(Clone)]
struct Ticket {
    key: KeyId,
    server: Arc<str>,
    method: Method,
    subject: Option<Json>,
    arguments: Option<Json>,
}

impl Stage for Park {
    fn concerns(&self, call: &Call) -> bool {
        call.era() == Era::Modern && call.method != Method::Listen
    }

    async fn call(&self, call: Call, next: &Stack) -> Outcome {
        let ticket = Ticket::of(&call, &self.server);
        let token = call.request.meta_value(meta::PROGRESS_TOKEN).cloned();
        let state = call.request.param_str("requestState");
        let events = match state.filter(|state| state.starts_with(&self.parking.prefix)) {
            Some(handle) => self.parking.resume(&handle, &ticket, &call)?,
            None => match next.call(call).await? {
                Reply::Stream(events) => events,
                reply => return Ok(reply),
            },
        };
        Reply::from_events(self.parking.clone().until_question(events, ticket, token)).await
    }
}

impl Parking {
    fn until_question(
        self: Arc<Self>,
        mut events: Events,
        ticket: Ticket,
        progress_token: Option<Json>,
    ) -> impl Stream<Item = Event> {
        stream! {
            while let Some(event) = events.next().await {
                match event {
                    Event::Question(question) if ticket.method.may_require_input() => {
                        yield self.park(ticket, question, events);
                        break;
                    }
                    Event::Question(_) => {}
                    Event::Notice(message) if message.method() == notice::CANCELLED => {}
                    // A retry has a token of its own, or none.
                    Event::Notice(mut message) if message.method() == notice::PROGRESS => {
                        if let Some(token) = &progress_token {
                            message.set_param(meta::PROGRESS_TOKEN, token.clone());
                            yield Event::Notice(message);
                        }
                    }
                    event => yield event,
                }
            }
        }
    }

    fn park(self: &Arc<Self>, ticket: Ticket, question: Question, rest: Events) -> Event {
        let mut calls = self.calls.lock();
        let mut own = calls.values().enumerate().filter(|(_, it)| it.ticket.key == ticket.key);
        if let Some((oldest, _)) = own.next()
            && own.count() + 1 >= MOST_FOR_A_KEY
        {
            calls.shift_remove_index(oldest);
        }
        if calls.len() >= MOST_PARKED {
            let cause =
                format!("it asked a question, but {MOST_PARKED} calls already wait for answers");
            let server = ticket.server.to_string();
            return Event::Failed(Failure::Unavailable { server, cause, may_have_run: true });
        }
        let handle = format!("{}{:032x}", self.prefix, rand::random::<u128>());
        let answer =
            translate::input_required(std::slice::from_ref(&question.request), Some(&handle));
        let (parking, expired) = (self.clone(), handle.clone());
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(Question::PATIENCE).await;
            parking.calls.lock().shift_remove(&expired);
        });
        calls.insert(
            handle,
            Parked {
                ticket,
                question,
                rest,
                _expiry: AbortOnDropHandle::new(expiry),
                _counted: self.waiting.token(),
            },
        );
        Event::Final(answer)
    }

    fn resume(&self, handle: &str, ticket: &Ticket, retry: &Call) -> Result<Events, Failure> {
        let mut calls = self.calls.lock();
        let is_for_this = calls.get(handle).is_some_and(|parked| parked.ticket.matches(ticket));
        let parked = is_for_this.then(|| calls.shift_remove(handle)).flatten();
        let Parked { question, rest, .. } = parked.ok_or_else(Failure::stale_request_state)?;
        retry.trail.start_waiting();
        let answers = retry.request.param("inputResponses").and_then(Json::to_object);
        Ok(match answers.and_then(|answers| answers.get_object("0")) {
            Some(answer) => {
                _ = question.answer.send(Message::success(answer));
                rest
            }
            None => stream::iter([Event::Question(question)]).chain(rest).boxed(),
        })
    }
}

impl Default for Parking {
    fn default() -> Self {
        // Closed, so that waiting on it ends whenever it is empty.
        let waiting = TaskTracker::new();
        waiting.close();
        Self {
            prefix: format!("parked-{:08x}-", rand::random::<u32>()),
            calls: Mutex::default(),
            waiting,
        }
    }
}

impl Ticket {
    fn of(call: &Call, server: &Arc<str>) -> Self {
        let subject = if call.method == Method::ReadResource { "uri" } else { "name" };
        Self {
            key: call.caller.principal.key,
            server: server.clone(),
            method: call.method,
            subject: call.request.param(subject).cloned(),
            arguments: call.request.param("arguments").cloned(),
        }
    }

    fn matches(&self, other: &Self) -> bool {
        let value = |json: &Option<Json>| {
            json.as_ref().filter(|json| json.text().len() <= LARGEST_COMPARED)?.read::<Value>()
        };
        let same = |a: &Option<Json>, b: &Option<Json>| {
            a == b || value(a).is_some_and(|a| Some(a) == value(b))
        };
        (self.key, &self.server, self.method) == (other.key, &other.server, other.method)
            && same(&self.subject, &other.subject)
            && same(&self.arguments, &other.arguments)
    }
}
