//! The merged endpoint: every server that the agent may use, as one.

mod hello;
mod listen;
mod lists;
mod named;
mod resources;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, ready};

use super::layer::{Handler, Stack};
use super::names::Names;
use crate::mcp::{Call, Failure, Method, Object, Outcome, Reply};
use crate::policy::Policy;

pub struct Merged {
    /// Sorted, and in step with `stacks`.
    servers: Vec<Arc<str>>,
    stacks: Vec<Stack>,
    policy: Arc<Policy>,
}

#[derive(Clone, Copy)]
struct Member<'a> {
    name: &'a Arc<str>,
    stack: &'a Stack,
}

impl Handler for Merged {
    fn handle(&self, call: Call) -> BoxFuture<'_, Outcome> {
        match call.method {
            Method::CallTool => self.call_tool(call),
            Method::GetPrompt => self.get_prompt(call).boxed(),
            Method::List(kind) => self.list(kind, call).boxed(),
            Method::Initialize | Method::Discover => self.hello(call).boxed(),
            Method::ReadResource | Method::Subscribe => self.call_by_uri(call).boxed(),
            Method::Complete => self.complete(call).boxed(),
            Method::Listen => self.listen(call).boxed(),
            Method::Unsubscribe | Method::Notify | Method::EndSession => {
                self.tell_all(call).boxed()
            }
            Method::Ping | Method::SetLevel | Method::Extension => {
                ready(Err(Failure::method_not_found(&call.request.method()))).boxed()
            }
        }
    }
}

impl Merged {
    pub fn new(servers: &BTreeMap<Arc<str>, Stack>, policy: Arc<Policy>) -> Self {
        let (servers, stacks) = servers.clone().into_iter().unzip();
        Self { servers, stacks, policy }
    }

    fn member(&self, index: usize) -> Member<'_> {
        Member { name: &self.servers[index], stack: &self.stacks[index] }
    }

    /// The servers that the agent may use, by name.
    fn members(&self, call: &Call) -> Vec<Member<'_>> {
        let all = (0..self.servers.len()).map(|index| self.member(index));
        all.filter(|member| self.policy.server_access(call.agent(), member.name).allows()).collect()
    }

    fn names(&self, call: &Call) -> Names<'_> {
        Names { servers: &self.servers, separator: self.policy.separator(call.agent()) }
    }

    async fn tell_all(&self, call: Call) -> Outcome {
        join_all(self.members(&call).into_iter().map(|member| member.stack.call(call.clone())))
            .await;
        Ok(Reply::result(Object::default()))
    }
}

impl<'a> Member<'a> {
    /// Hands `call` to this server alone.
    fn take(self, call: Call) -> BoxFuture<'a, Outcome> {
        call.trail.record().server = Some(self.name.clone());
        self.stack.call(call)
    }
}
