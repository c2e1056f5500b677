//! Applies the rules: what is off is neither listed nor called.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::layer::{Stack, Stage};
use crate::mcp::{Call, Event, Failure, Filter, Hello, ListKind, Listing, Method, Object};
use crate::mcp::{Outcome, Reply, headers};
use crate::policy::{Access, Policy, Verdict};
use crate::upstream::Upstream;

/// No pattern is matched against a longer name.
const LONGEST_NAME: usize = 1024;

pub struct Authorize {
    pub policy: Arc<Policy>,
    pub upstream: Arc<Upstream>,
}

impl Stage for Authorize {
    async fn call(&self, mut call: Call, next: &Stack) -> Outcome {
        if call.method == Method::CallTool {
            self.admit(&mut call).await?;
            return next.call(call).await;
        }
        let access = self.policy.server_access(call.agent(), self.upstream.name());
        if !access.allows() {
            call.trail.record().rule = Some(access.rule);
            return as_if_empty(&call);
        }
        let caller = call.caller.clone();
        let mut reply = next.call(call).await?;
        if let Reply::List(Listing { kind: ListKind::Tools, entries, .. }) = &mut reply {
            let agent = &caller.principal.agent;
            entries.retain(|tool| self.decide(agent, &tool.name, tool.read_only).allows());
        }
        Ok(reply)
    }
}

impl Authorize {
    /// Finds the tool that `call` names, unless it is off or the server does not list it.
    async fn admit(&self, call: &mut Call) -> Result<(), Failure> {
        let unknown = |call: &Call| Failure::unknown("tool", &call.shown_name());
        let name = call.name();
        // The rules come first, so that a hidden tool reads the same whether its server is up or not.
        let at_best = self.decide(call.agent(), &name, true);
        let listed = match at_best.allows() {
            true => self.upstream.listed_tool(call).await,
            false => Err(unknown(call)),
        };
        let tool = match listed {
            Ok(tool) => tool.ok_or_else(|| unknown(call))?,
            Err(failure) => {
                let mut record = call.trail.record();
                (record.tool, record.rule) = (self.upstream.seen_tool(&name), Some(at_best.rule));
                return Err(failure);
            }
        };
        let verdict =
            if tool.read_only { at_best } else { self.decide(call.agent(), &name, false) };
        {
            let mut record = call.trail.record();
            (record.tool, record.rule) = (Some(tool.clone()), Some(verdict.rule));
        }
        match verdict.access {
            Access::On => {}
            Access::Off => return Err(unknown(call)),
            Access::Ask | Access::Limited(_) => {
                return Err(Failure::Refused("Its rule's limits cannot be checked.".into()));
            }
        }
        if let Some(sent) = &call.param_headers {
            headers::check_marks(&call.request, &tool.marks, sent)?;
        }
        call.tool = Some(tool);
        Ok(())
    }

    fn decide(&self, agent: &str, tool: &str, read_only: bool) -> Verdict {
        if tool.len() > LONGEST_NAME {
            return Verdict { access: Access::Off, rule: "name too long".into() };
        }
        self.policy.decide(agent, self.upstream.name(), tool, read_only)
    }
}

/// A server that is off has nothing to offer. The agent may stay, in case a reload turns it on.
fn as_if_empty(call: &Call) -> Outcome {
    Ok(match call.method {
        Method::Initialize | Method::Discover => {
            Reply::Final(Hello::own("").answer(call.caller.version))
        }
        Method::List(kind) => Reply::List(Listing::new(kind, Vec::new())),
        Method::Listen => {
            let granted = Filter { uris: Vec::new(), ..Filter::of(&call.request)? };
            let acknowledgement = stream::iter([Event::Notice(granted.acknowledgement())]);
            Reply::Stream(acknowledgement.chain(stream::pending()).boxed())
        }
        Method::Notify | Method::EndSession => Reply::result(Object::default()),
        Method::GetPrompt => return Err(Failure::unknown("prompt", &call.shown_name())),
        Method::ReadResource | Method::Subscribe | Method::Unsubscribe => {
            return Err(Failure::unknown(
                "resource",
                &call.request.param_str("uri").unwrap_or_default(),
            ));
        }
        _ => return Err(Failure::unknown("method", &call.request.method())),
    })
}
