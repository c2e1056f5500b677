//! Refuses a call whose arguments break their limits, and tells the model what is allowed.

use super::{limits, refuse};
use crate::mcp::{Call, Failure, Json, Outcome};
use crate::policy::ArgumentLimit;
use crate::proxy::layer::{Stack, Stage};

pub struct Arguments;

impl Stage for Arguments {
    fn concerns(&self, call: &Call) -> bool {
        limits(call).is_some()
    }

    async fn call(&self, call: Call, next: &Stack) -> Outcome {
        if let Some(limits) = limits(&call) {
            check(&call, &limits.arguments)?;
        }
        next.call(call).await
    }
}

fn check(call: &Call, limits: &[ArgumentLimit]) -> Result<(), Failure> {
    let arguments = call.request.param("arguments").map(Json::text).unwrap_or_default();
    for limit in limits {
        if let Err(breach) = limit.check(&arguments) {
            // All of them, so that the model's next try can be right.
            let demands: Vec<_> = limits.iter().map(ArgumentLimit::demand).collect();
            let reason = format!("the argument `{}` {breach}. {}", limit.name, demands.join("; "));
            return Err(refuse(call, &limit.rule, reason));
        }
    }
    Ok(())
}
