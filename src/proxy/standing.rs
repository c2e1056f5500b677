//! Ends what a job's token began, once the identity that let it in is removed or changed.
//!
//! A listening stream or a slowly sent request outlasts the check of its token. An agent that has left
//! the configuration has no rules of its own any more, so it could otherwise gain tools.

use std::collections::BTreeMap;
use std::time::Instant;

use super::layer::{Stack, Stage};
use crate::config::{Config, Identity};
use crate::mcp::{Call, Failure, Outcome, code};

/// Each agent's identity, and since when it has been as it is.
#[derive(Clone, Default)]
pub struct Standing(BTreeMap<String, (Identity, Instant)>);

impl Stage for Standing {
    fn concerns(&self, call: &Call) -> bool {
        call.caller.principal.subject.is_some()
    }

    async fn call(&self, call: Call, next: &Stack) -> Outcome {
        let admitted = call.caller.principal.admitted;
        if self.0.get(call.agent()).is_none_or(|(_, since)| admitted < *since) {
            let cause = "The identity that accepted this token has changed; send the request again";
            return Err(Failure::invalid(code::INVALID_REQUEST, cause));
        }
        next.call(call).await
    }
}

impl Standing {
    pub fn configure(&mut self, config: &Config) -> Self {
        let identities = config.agents.iter().filter_map(|(name, agent)| {
            let identity = agent.identity.as_ref()?;
            let kept = self.0.remove(name).filter(|(before, _)| before == identity);
            Some((name.clone(), kept.unwrap_or_else(|| (identity.clone(), Instant::now()))))
        });
        self.0 = identities.collect();
        self.clone()
    }
}
