//! Holds back the tools and instructions that differ from `mcp.lock`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tracing::warn;

use crate::mcp::{
    Call, Entry, Failure, ListKind, Listing, Message, Method, Object, Outcome, Reply,
};
use crate::policy::{Lock, Verdict};
use crate::proxy::layer::{Stack, Stage};
use crate::telemetry::metrics;

/// A server that keeps changing its tools cannot grow the memory past this many findings.
const MOST_FINDINGS: usize = 16_384;

const ADVICE: &str = "review with `valetkey lock --check`, and accept with `valetkey lock`";

pub struct Locked {
    server: Arc<str>,
    lock: Arc<Lock>,
    /// Whether a text is in the lock, by its digest, so that each is compared and reported once.
    findings: Mutex<HashMap<[u8; 32], bool>>,
    /// When any agent's list last had a changed definition of each locked tool.
    changed_at: Mutex<HashMap<String, Instant>>,
}

impl Stage for Locked {
    async fn call(&self, call: Call, next: &Stack) -> Outcome {
        if let (Method::CallTool, Some(tool)) = (call.method, &call.tool)
            && !self.may_call(tool, &call, next).await?
        {
            call.trail.record().rule = Some(Verdict::held_back().rule);
            return Err(Failure::unknown("tool", &call.shown_name()));
        }
        let is_hello = matches!(call.method, Method::Initialize | Method::Discover);
        let mut reply = next.call(call).await?;
        match &mut reply {
            Reply::List(Listing { kind: ListKind::Tools, entries, .. }) => {
                entries.retain(|tool| self.admits(tool));
            }
            Reply::Final(hello) if is_hello => self.screen_instructions(hello),
            _ => {}
        }
        Ok(reply)
    }
}

impl Locked {
    pub fn new(server: Arc<str>, lock: Arc<Lock>) -> Self {
        Self { server, lock, findings: Mutex::default(), changed_at: Mutex::default() }
    }

    /// Each agent has a list of its own. One from before a change that another has seen is read again.
    async fn may_call(&self, tool: &Entry, call: &Call, next: &Stack) -> Result<bool, Failure> {
        if !self.admits(tool) {
            return Ok(false);
        }
        let Some(changed_at) = self.changed_at.lock().get(&tool.name).copied() else {
            return Ok(true);
        };
        let list = call.aside(Method::List(ListKind::Tools), Object::default());
        let Reply::List(list) = next.call(Call { max_age: changed_at.elapsed(), ..list }).await?
        else {
            return Ok(false);
        };
        Ok(list.entries.iter().any(|now| now.name == tool.name && self.admits(now)))
    }

    fn admits(&self, tool: &Entry) -> bool {
        let (server, definition) = (&*self.server, tool.definition.to_string());
        let is_known = self.lock.knows(server, &tool.name);
        let is_locked = self.find_once(&definition, || {
            let is_locked = self.lock.has_tool(server, &definition);
            if !is_locked {
                let state = if is_known { "has changed" } else { "is new" };
                let tool = format!("{:.128}", tool.name);
                warn!(server, tool, "a tool is held back because it {state}: {ADVICE}");
                metrics::tool_held_back(server);
            }
            is_locked
        });
        if is_known && !is_locked {
            self.changed_at.lock().insert(tool.name.clone(), Instant::now());
        }
        is_locked
    }

    fn screen_instructions(&self, hello: &mut Message) {
        let Some(result) = hello.object_mut("result") else { return };
        result.retain(|name, value| {
            name != "instructions" || value.as_str().is_some_and(|it| self.admits_instructions(&it))
        });
    }

    fn admits_instructions(&self, text: &str) -> bool {
        let server = &*self.server;
        self.find_once(&format!("instructions {text}"), || {
            let is_locked = self.lock.has_instructions(server, text);
            if !is_locked {
                warn!(server, "instructions are held back because they have changed: {ADVICE}");
            }
            is_locked
        })
    }

    fn find_once(&self, text: &str, is_locked: impl FnOnce() -> bool) -> bool {
        let digest = Sha256::digest(text).into();
        let mut findings = self.findings.lock();
        if findings.len() == MOST_FINDINGS {
            findings.clear();
        }
        *findings.entry(digest).or_insert_with(is_locked)
    }
}
