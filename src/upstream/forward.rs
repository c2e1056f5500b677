//! Forwards a call in the server's era, and sends it again only where it cannot have run.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::exchange::{Exchange, Role};
use super::fault::Fault;
use super::link::Link;
use super::session::Session;
use super::switchboard::LineId;
use crate::mcp::{Call, Era, Event, Failure, ListKind, LogLevel, Message, Method, Outcome, Reply};
use crate::mcp::{Trail, code, meta, translate};
use crate::telemetry::call::{self as telemetry, Forwarded, Target};

/// Reasons to send a call again. Each counts once. `Http` has two more: no connection, and a 401.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    SessionGone,
    HeaderMismatch,
    UnsupportedVersion,
}

/// One sending of a call.
pub struct Attempt {
    exchange: Exchange,
    span: Option<Forwarded>,
    method: Method,
    trail: Trail,
    session: Arc<Session>,
    link: Arc<Link>,
}

pub async fn call(link: Arc<Link>, mut call: Call) -> Outcome {
    if link.peer().hides_roots() {
        drop_roots(&mut call.request);
    }
    let mut causes = Vec::new();
    loop {
        let session = link.session().await.map_err(|fault| link.peer().failure(&fault, false))?;
        // A legacy server gave out no state, and would run the call from its start once more.
        let is_bridged = link.era() == Era::Modern && session.era() == Era::Legacy;
        if is_bridged && call.request.param("requestState").is_some_and(|state| !state.is_null()) {
            return Err(Failure::stale_request_state());
        }
        if let Some(level) = call.caller.log_level {
            Box::pin(session.lower_log_level(level)).await;
        }
        let takes_questions = link.era() == Era::Legacy || call.method.may_require_input();
        let mut attempt = Attempt::start(&link, session, &call, Role::Call { takes_questions });
        let first = attempt.next().await;

        let Some(cause) = attempt.cause_to_repeat(&first) else { return attempt.into_reply(first) };
        // The complaint is about valetkey's request. An agent would take it for one about its own.
        let first = match first {
            Ok(Event::Final(answer)) => Err(Fault::refused(call.method.name(), &answer)),
            fault => fault,
        };
        if causes.contains(&cause) {
            return attempt.into_reply(first);
        }
        causes.push(cause);
        if cause == Cause::HeaderMismatch {
            // The tool's marks have changed since it was listed.
            let tools = Box::pin(link.list(ListKind::Tools, Duration::ZERO, &call)).await;
            let Some(tool) = tools.ok().and_then(|tools| tools.find(&call.name()).cloned()) else {
                return attempt.into_reply(first);
            };
            call.tool = Some(tool);
        }
    }
}

/// The answer to a request that valetkey makes on a caller's behalf.
pub async fn fetch(link: &Arc<Link>, call: &Call) -> Result<Message, Fault> {
    let mut may_repeat = true;
    loop {
        let mut attempt = Attempt::start(link, link.session().await?, call, Role::Own);
        let last = loop {
            match attempt.next().await {
                Ok(Event::Notice(_) | Event::Question(_)) => {}
                last => break last,
            }
        };
        if attempt.cause_to_repeat(&last).is_some() && std::mem::take(&mut may_repeat) {
            continue;
        }
        let Event::Final(answer) = last? else { return Err(Fault::SessionGone) };
        return Ok(answer);
    }
}

impl Attempt {
    fn start(link: &Arc<Link>, session: Arc<Session>, call: &Call, role: Role) -> Self {
        let mut exchange = Exchange::open(&session.connection, role);
        let prompt = (call.method == Method::GetPrompt).then(|| call.name());
        let resource_uri = call.resource_uri();
        let target = Target {
            server: &link.peer().name,
            method: call.method.name(),
            tool: call.tool.as_ref().map_or("", |tool| &tool.name),
            prompt: prompt.as_deref(),
            resource_uri: resource_uri.as_deref(),
            id: exchange.id.0,
            protocol_version: session.version.as_str(),
            transport: if link.peer().is_local() { "pipe" } else { "tcp" },
        };
        let span = Forwarded::start(&call.trace, target);

        let mut request = call.request.clone();
        // A legacy server logs until it is told otherwise, and its agents expect that.
        let unset_level =
            (link.era() == Era::Legacy && role != Role::Own).then_some(LogLevel::Info);
        session.translate(&mut request, link.era(), call.caller.log_level.or(unset_level));
        let context =
            [(meta::TRACEPARENT, span.traceparent()), (meta::TRACESTATE, span.tracestate())];
        for (key, value) in context {
            if let Some(value) = value {
                request.set_meta(key, value.as_str());
            }
        }
        exchange.send(request, call.tool.clone(), call.trace.clone());
        call.trail.start_waiting();
        let (method, trail, link) = (call.method, call.trail.clone(), link.clone());
        Self { exchange, span: Some(span), method, trail, session, link }
    }

    async fn next(&mut self) -> Result<Event, Fault> {
        let mut next = self.exchange.next(self.link.peer().server.timeout).await;
        if let Err(fault) = next {
            next = Box::pin(self.examine(fault)).await.map(Event::Final);
        }
        let (outcome, code) = match &mut next {
            Ok(Event::Final(answer)) => {
                let ending = (answer.outcome(), answer.error_code());
                self.translate(answer);
                self.link.peer().note_answer();
                ending
            }
            Ok(_) => return next,
            Err(_) => (telemetry::Outcome::Error, None),
        };
        self.trail.stop_waiting();
        if let Some(span) = self.span.take() {
            span.finish(outcome, code);
        }
        next
    }

    /// An HTTP error can be the server's answer to this call, or mean that the session has ended.
    async fn examine(&mut self, fault: Fault) -> Result<Message, Fault> {
        let is_modern_answer = self.session.era() == Era::Modern
            && matches!(
                fault.code(),
                Some(code::METHOD_NOT_FOUND | code::INVALID_PARAMS | -32022..=-32020)
            );
        match fault {
            Fault::Rejected { answer: Some(answer), .. } if is_modern_answer => Ok(answer),
            Fault::Rejected { .. }
                if fault.is_refusal() && self.session.went_unread(&fault).await =>
            {
                Err(Fault::SessionGone)
            }
            Fault::Rejected { answer: Some(answer), .. }
                if answer.id().and_then(LineId::read) == Some(self.exchange.id) =>
            {
                Ok(answer)
            }
            _ => {
                if fault.is_outage() {
                    self.link.peer().note_outage(&fault);
                }
                Err(fault)
            }
        }
    }

    fn translate(&self, answer: &mut Message) {
        match (self.link.era(), self.session.era()) {
            (Era::Legacy, Era::Modern) => translate::answer_for_legacy(answer),
            (Era::Modern, Era::Legacy) => {
                translate::answer_for_modern(answer, self.method, &self.link.terms.capabilities);
            }
            _ => {}
        }
    }

    /// Also retires the session, where that is the cure.
    fn cause_to_repeat(&self, first: &Result<Event, Fault>) -> Option<Cause> {
        let cause = match first {
            Err(Fault::SessionGone) => Cause::SessionGone,
            Ok(Event::Final(answer)) if self.session.era() == Era::Modern => {
                match answer.error_code()? {
                    code::HEADER_MISMATCH => return Some(Cause::HeaderMismatch),
                    code::UNSUPPORTED_VERSION => Cause::UnsupportedVersion,
                    _ => return None,
                }
            }
            _ => return None,
        };
        self.session.connection.retire_as_forgotten();
        Some(cause)
    }

    fn into_reply(self, first: Result<Event, Fault>) -> Outcome {
        let first = match first.map_err(|fault| self.link.peer().failure(&fault, true))? {
            Event::Final(answer) => return Ok(Reply::Final(answer)),
            event => event,
        };
        let rest = stream::unfold(Some(self), |attempt| async move {
            let mut attempt = attempt?;
            let next = attempt.next().await;
            let event =
                next.unwrap_or_else(|it| Event::Failed(attempt.link.peer().failure(&it, true)));
            let attempt = (!event.is_last()).then_some(attempt);
            Some((event, attempt))
        });
        Ok(Reply::Stream(stream::iter([first]).chain(rest).boxed()))
    }
}

/// A modern agent could offer roots that it was never asked for.
fn drop_roots(request: &mut Message) {
    let Some(params) = request.object_mut("params") else { return };
    params.retain(|name, _| name == "inputResponses" || !unicase::eq(name, "inputResponses"));
    match params.object_mut("inputResponses") {
        Some(answers) => answers.retain(|_, answer| {
            let is_roots = |name: &str| unicase::eq(name, "roots");
            answer.to_object().is_some_and(|answer| !answer.iter().any(|(name, _)| is_roots(name)))
        }),
        None => drop(params.remove("inputResponses")),
    }
}
