//! The merged `initialize` and `server/discover`.

use super::Merged;
use crate::mcp::{Call, Hello, Object, Outcome, Reply};

impl Merged {
    /// Some agents show the model nothing but these instructions until it looks for a tool.
    pub(super) async fn hello(&self, call: Call) -> Outcome {
        let separator = self.names(&call).separator;
        let mut sections = Vec::new();
        for member in self.members(&call) {
            let name = member.name;
            let hello = member.stack.call(call.aside(call.method, Object::default())).await;
            let text = match Reply::last(hello).await {
                Ok(hello) => {
                    let own = hello.result().and_then(|result| result.get_str("instructions"));
                    format!("Its tools are named {name}{separator}*.\n{}", own.unwrap_or_default())
                }
                Err(failure) => format!("It is unavailable for now: {}", failure.into_cause()),
            };
            sections.push(format!("## Server {name}\n{}", text.trim_end()));
        }
        Ok(Reply::Final(Hello::own(&sections.join("\n\n")).answer(call.caller.version)))
    }
}
