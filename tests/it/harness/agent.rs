//! An MCP client of either era that hides nothing of the wire.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Map, Value, json};

use super::{Era, Events, client};

/// Clones share one session. The fields may be changed, to talk to a restarted sidecar for example.
#[derive(Clone)]
pub struct Agent {
    pub url: String,
    pub key: String,
    pub era: Era,
    pub session: Option<String>,
    /// The result of `initialize` or `server/discover`.
    pub greeting: Value,
    capabilities: Value,
    next_id: Arc<AtomicU64>,
    client: Client,
}

impl Agent {
    pub fn new(url: &str, key: &str, era: Era) -> Agent {
        Agent {
            url: url.to_owned(),
            key: key.to_owned(),
            era,
            session: None,
            greeting: Value::Null,
            capabilities: json!({}),
            // Far from the ids that a proxy would choose, so that a mix-up shows.
            next_id: Arc::new(AtomicU64::new(7001)),
            client: client(),
        }
    }

    /// Sets the client capabilities, such as `{"elicitation": {}}`.
    pub fn declaring(self, capabilities: Value) -> Agent {
        Agent { capabilities, ..self }
    }

    /// Opens the conversation in the way of its era.
    pub async fn connect(mut self) -> Agent {
        if self.era == Era::Modern {
            self.greeting = self.result("server/discover", json!({})).await;
            return self;
        }
        let params = json!({
            "protocolVersion": self.era.version(),
            "capabilities": self.capabilities,
            "clientInfo": {"name": "test-agent", "version": "1"},
        });
        let mut answer = self.begin("initialize", params).await;
        self.session = answer.header("mcp-session-id").map(str::to_owned);
        self.greeting = result_of(answer.finish().await);
        self.notify("notifications/initialized", json!({})).await;
        self
    }

    /// The names in `tools/list`.
    pub async fn tools(&self) -> Vec<String> {
        self.list("tools/list", "tools", "name").await
    }

    /// One field of each entry of a list.
    pub async fn list(&self, method: &str, entries: &str, field: &str) -> Vec<String> {
        let result = self.result(method, json!({})).await;
        let entries = result[entries].as_array().unwrap();
        entries.iter().map(|entry| entry[field].as_str().unwrap().to_owned()).collect()
    }

    /// Calls a tool, and returns its result, which may have `isError`.
    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.result("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    /// The result of a request that must succeed.
    pub async fn result(&self, method: &str, params: Value) -> Value {
        result_of(self.request(method, params).await)
    }

    /// The error of a request that must fail.
    pub async fn error(&self, method: &str, params: Value) -> Value {
        let mut message = self.request(method, params).await;
        assert!(message["error"].is_object(), "expected an error: {message}");
        message["error"].take()
    }

    /// The whole last message of a request.
    pub async fn request(&self, method: &str, params: Value) -> Value {
        let request = self.message(method, params);
        let answer = self.send(&request).await.finish().await;
        assert_eq!(answer["id"], request["id"], "the wrong id in {answer}");
        answer
    }

    /// Like [`Agent::request`], and gives each question (`{method, params}`) the result that `answer`
    /// returns, in the way of its era.
    pub async fn converse(
        &self,
        method: &str,
        params: Value,
        answer: &(dyn Fn(&Value) -> Value + Sync),
    ) -> Value {
        let mut events = self.begin(method, params.clone()).await;
        loop {
            let message = events.next().await;
            if message["result"]["resultType"] == "input_required" {
                assert_eq!(self.era, Era::Modern, "a legacy agent cannot read {message}");
                events = self.begin(method, retry(&params, &message["result"], answer)).await;
            } else if message["method"].is_null() {
                return message;
            } else if !message["id"].is_null() {
                assert_eq!(self.era, Era::Legacy, "a modern agent cannot answer {message}");
                self.reply(&message, answer(&message)).await;
            }
        }
    }

    /// Sends a request, and returns as soon as the head of the answer is there.
    pub async fn begin(&self, method: &str, params: Value) -> Events {
        self.send(&self.message(method, params)).await
    }

    pub async fn notify(&self, method: &str, params: Value) {
        let message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        assert_eq!(self.send(&message).await.status, 202);
    }

    /// Answers a legacy server's request.
    pub async fn reply(&self, request: &Value, result: Value) {
        let message = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        assert_eq!(self.send(&message).await.status, 202);
    }

    /// Opens the stream of changes to every list, and to the resources named.
    pub async fn listen(&self, resources: &[&str]) -> Events {
        if self.era == Era::Legacy {
            let events = Events::open(self.http(Method::GET)).await;
            assert_eq!(events.status, 200);
            for uri in resources {
                self.result("resources/subscribe", json!({"uri": uri})).await;
            }
            return events;
        }
        let filter = json!({
            "toolsListChanged": true,
            "promptsListChanged": true,
            "resourcesListChanged": true,
            "resourceSubscriptions": resources,
        });
        let mut events = self.begin("subscriptions/listen", json!({"notifications": filter})).await;
        assert_eq!(events.next().await["method"], "notifications/subscriptions/acknowledged");
        events
    }

    /// A request with a new id and, for a modern agent, the `_meta` that it must carry.
    pub fn message(&self, method: &str, mut params: Value) -> Value {
        if self.era == Era::Modern {
            let meta = &mut params["_meta"];
            meta["io.modelcontextprotocol/protocolVersion"] = self.era.version().into();
            meta["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    }

    pub async fn send(&self, message: &Value) -> Events {
        Events::open(self.post(message)).await
    }

    /// The POST for a message, to adjust (`.header(…)`, `.body(…)`) and hand to [`Events::open`].
    pub fn post(&self, message: &Value) -> RequestBuilder {
        let mut request = self.http(Method::POST).json(message);
        if let (Era::Modern, Some(method)) = (self.era, message["method"].as_str()) {
            request = request.header("mcp-method", method);
            let field = match method {
                "tools/call" | "prompts/get" => "name",
                "resources/read" => "uri",
                _ if method.starts_with("tasks/") => "taskId",
                _ => return request,
            };
            if let Some(name) = message["params"][field].as_str() {
                request = request.header("mcp-name", name);
            }
        }
        request
    }

    /// A request with the key, the version and the session, and nothing else.
    pub fn http(&self, method: Method) -> RequestBuilder {
        let request = (self.client.request(method, &self.url))
            .bearer_auth(&self.key)
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", self.era.version());
        match &self.session {
            Some(session) => request.header("mcp-session-id", session),
            None => request,
        }
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} agent at {}", self.era, self.url)
    }
}

fn result_of(mut message: Value) -> Value {
    assert!(message["result"].is_object(), "expected a result: {message}");
    message["result"].take()
}

/// The parameters with which a modern agent comes back after `input_required`.
fn retry(params: &Value, required: &Value, answer: &dyn Fn(&Value) -> Value) -> Value {
    let mut params = params.clone();
    if let Some(questions) = required["inputRequests"].as_object() {
        let answers = questions.iter().map(|(key, question)| (key.clone(), answer(question)));
        params["inputResponses"] = answers.collect::<Map<_, _>>().into();
    }
    if let Some(state) = required.get("requestState") {
        params["requestState"] = state.clone();
    }
    params
}
