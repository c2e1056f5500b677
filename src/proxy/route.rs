//! Sends a call to the server that its address names, or to the merged endpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{BoxFuture, ready};
use futures_util::{FutureExt, TryFutureExt};

use super::layer::{Handler, Stack};
use super::merge::Merged;
use crate::mcp::{Call, Failure, Hello, Method, Object, Outcome, Reply, code};
use crate::policy::Policy;

pub struct Route {
    servers: BTreeMap<Arc<str>, Stack>,
    merged: Merged,
}

impl Route {
    pub fn new(servers: BTreeMap<Arc<str>, Stack>, policy: Arc<Policy>) -> Self {
        Self { merged: Merged::new(&servers, policy), servers }
    }
}

impl Handler for Route {
    fn handle(&self, call: Call) -> BoxFuture<'_, Outcome> {
        let named = call.caller.endpoint.as_deref().map(|name| self.servers.get_key_value(name));
        let stack = match named {
            Some(None) => return ready(Err(no_such_server(&call))).boxed(),
            Some(Some((name, stack))) => {
                call.trail.record().server = Some(name.clone());
                Some(stack)
            }
            None => None,
        };
        match (call.method, stack) {
            (Method::Ping | Method::SetLevel, _) => {
                ready(Ok(Reply::result(Object::default()))).boxed()
            }
            (_, None) => self.merged.handle(call),
            // An agent whose first request fails never comes back, though the server may.
            (Method::Initialize | Method::Discover, Some(stack)) => {
                let version = call.caller.version;
                let apologize = move |failure| {
                    let hello =
                        Hello::own(&format!("This server is unavailable for now. {failure}"));
                    ready(Ok(Reply::Final(hello.answer(version))))
                };
                stack.call(call).or_else(apologize).boxed()
            }
            (_, Some(stack)) => stack.call(call),
        }
    }
}

fn no_such_server(call: &Call) -> Failure {
    match call.method {
        Method::CallTool => Failure::unknown("tool", &call.name()),
        _ => Failure::invalid(code::METHOD_NOT_FOUND, "No server of that name is in use"),
    }
}
