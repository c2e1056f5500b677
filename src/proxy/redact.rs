//! Takes every known secret out of all that goes to the agent.

use super::layer::{Stack, Stage};
use crate::mcp::{Call, Outcome};
use crate::telemetry::metrics;

pub struct Redact;

impl Stage for Redact {
    async fn call(&self, call: Call, next: &Stack) -> Outcome {
        let trail = call.trail.clone();
        Ok(next.call(call).await?.each_message(move |message| {
            if let count @ 1.. = message.redact() {
                metrics::redacted(
                    trail.record().server.as_deref().unwrap_or_default(),
                    count as u64,
                );
            }
        }))
    }
}
