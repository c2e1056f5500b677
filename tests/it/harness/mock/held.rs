//! A request that the test answers by hand.

use std::sync::{Arc, Weak};

use serde_json::{Value, json};

use super::Seen;
use super::outlet::Outlet;
use super::state::Shared;
use crate::harness::{Era, soon};

/// Over Streamable HTTP, dropping it ends the stream without an answer.
pub struct Held {
    pub request: Seen,
    pub(super) outlet: Outlet,
    pub(super) shared: Weak<Shared>,
}

impl Held {
    /// Sends any message. Returns whether the client is still there.
    pub async fn send(&self, message: Value) -> bool {
        self.outlet.send(&message).await
    }

    /// Writes text with no framing. Returns whether the client is still there.
    pub async fn write(&self, text: &str) -> bool {
        self.outlet.write(text.to_owned()).await
    }

    pub async fn notify(&self, method: &str, params: Value) -> bool {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params})).await
    }

    /// Reports progress under the request's own token.
    pub async fn progress(&self, progress: u64, message: &str) -> bool {
        let token = &self.request.params()["_meta"]["progressToken"];
        assert!(!token.is_null(), "no progress token in {}", self.request.body);
        let params = json!({"progressToken": token, "progress": progress, "message": message});
        self.notify("notifications/progress", params).await
    }

    /// Sends a request, as only a legacy server may, and returns the client's whole reply.
    pub async fn ask(&self, method: &str, params: Value) -> Value {
        let shared = self.shared();
        let id = format!("question-{}", shared.lock().next_number());
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await;
        shared.find(&format!("a reply to {method}"), &|seen| seen.message["id"] == id).await.message
    }

    /// The message that would end this request with one text.
    pub fn last_message(&self, text: &str) -> Value {
        let result = json!({"content": [{"type": "text", "text": text}]});
        self.shared().lock().success(&self.request, result)
    }

    /// Ends a tool call with one text.
    pub async fn finish(self, text: &str) {
        self.send(self.last_message(text)).await;
    }

    /// Ends the request with any result.
    pub async fn finish_with(self, result: Value) {
        let message = self.shared().lock().success(&self.request, result);
        self.send(message).await;
    }

    /// Waits until the client cancels, in the way that the era and the transport demand.
    pub async fn cancelled(&self) {
        let shared = self.shared();
        let over_http = !self.request.path.is_empty();
        if over_http && shared.lock().era == Era::Modern {
            return soon("the stream to be closed", self.outlet.sender.closed()).await;
        }
        let names_this = |seen: &Seen| {
            seen.method() == "notifications/cancelled"
                && seen.params()["requestId"] == self.request.message["id"]
        };
        shared.find("a cancellation", &names_this).await;
    }

    fn shared(&self) -> Arc<Shared> {
        self.shared.upgrade().expect("the mock was dropped")
    }
}
