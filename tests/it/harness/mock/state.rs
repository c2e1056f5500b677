//! What a mock knows and how it answers, whatever the transport.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::outlet::Outlet;
use super::{Answer, Held, Seen};
use crate::harness::Era;
use crate::harness::wait::found;

type Script = Box<dyn FnMut(&Seen) -> Option<Answer> + Send>;

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

pub struct Shared {
    pub script: Mutex<Script>,
    state: Mutex<State>,
}

pub struct State {
    pub era: Era,
    pub results: HashMap<String, Value>,
    pub seen: Vec<Seen>,
    /// The arguments of each tool call that it carried out.
    pub runs: Vec<Value>,
    pub held: VecDeque<Held>,
    pub sessions: HashSet<String>,
    /// Each with its `subscriptions/listen` request, or with null if it is legacy and hears all.
    pub listeners: Vec<(Outlet, Value)>,
    numbers: u64,
}

impl Shared {
    pub fn new(era: Era) -> Arc<Shared> {
        let results = [
            ("tools/list", tool_list(&["echo", "hold"])),
            ("prompts/list", json!({"prompts": []})),
            ("resources/list", json!({"resources": []})),
            ("resources/templates/list", json!({"resourceTemplates": []})),
        ];
        let state = State {
            era,
            results: results.map(|(method, result)| (method.to_owned(), result)).into(),
            seen: Vec::new(),
            runs: Vec::new(),
            held: VecDeque::new(),
            sessions: HashSet::new(),
            listeners: Vec::new(),
            numbers: 0,
        };
        Arc::new(Shared { script: Mutex::new(Box::new(|_| None)), state: Mutex::new(state) })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Records an arrival, and asks the script about it.
    pub fn arrive(&self, seen: &Seen) -> Option<Answer> {
        self.lock().seen.push(seen.clone());
        self.script.lock()(seen)
    }

    pub async fn find(&self, what: &str, wanted: &(dyn Fn(&Seen) -> bool + Sync)) -> Seen {
        found(what, || self.lock().seen.iter().find(|seen| wanted(seen)).cloned()).await
    }

    /// Gives an answer on a stream that is already open.
    pub async fn deliver(self: &Arc<Self>, request: Seen, answer: Answer, outlet: Outlet) {
        let message = self.lock().message(&request, &answer);
        if let Some(message) = message {
            outlet.send(&message).await;
        } else if matches!(answer, Answer::Hold) && request.method() == "subscriptions/listen" {
            let filter = &request.params()["notifications"];
            let params =
                json!({"_meta": {SUBSCRIPTION: request.message["id"]}, "notifications": filter});
            outlet.send(&notification("notifications/subscriptions/acknowledged", params)).await;
            self.lock().listeners.push((outlet, request.message));
        } else if matches!(answer, Answer::Hold) {
            self.lock().held.push_back(Held { request, outlet, shared: Arc::downgrade(self) });
        }
    }

    /// Handles a message of a transport that has one stream for everything.
    pub async fn respond(self: &Arc<Self>, seen: Seen, scripted: Option<Answer>, outlet: Outlet) {
        if seen.method() == "notifications/initialized" {
            self.lock().listeners.push((outlet.clone(), Value::Null));
        }
        if let Some(answer) = scripted.or_else(|| self.lock().usual_answer(&seen)) {
            self.deliver(seen, answer, outlet).await;
        }
    }
}

impl State {
    pub fn next_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    /// `None` for notifications and replies.
    pub fn usual_answer(&mut self, seen: &Seen) -> Option<Answer> {
        let method = seen.message.get("id").and(seen.message["method"].as_str())?;
        let version = &seen.params()["_meta"]["io.modelcontextprotocol/protocolVersion"];
        if self.era == Era::Modern && version != self.era.version() {
            let data =
                json!({"supported": [self.era.version()], "requested": Era::Legacy.version()});
            let error = json!({"code": -32022, "message": "Unsupported version", "data": data});
            let message = json!({"jsonrpc": "2.0", "id": seen.message["id"], "error": error});
            return Some(Answer::Raw(message.to_string()));
        }
        if let Some(result) = self.results.get(method) {
            return Some(Answer::Result(result.clone()));
        }
        Some(match (method, self.era) {
            ("initialize", Era::Legacy) | ("server/discover", Era::Modern) => {
                Answer::Result(self.greeting())
            }
            ("subscriptions/listen", Era::Modern) => Answer::Hold,
            ("tools/call", _) if seen.tool() == "hold" => Answer::Hold,
            ("tools/call", _) => self.run(seen),
            (
                "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe",
                Era::Legacy,
            ) => Answer::Result(json!({})),
            _ => Answer::Error(-32601, "Method not found".into()),
        })
    }

    fn run(&mut self, call: &Seen) -> Answer {
        let arguments = call.params().get("arguments").cloned().unwrap_or(json!({}));
        self.runs.push(arguments.clone());
        let content = json!([{"type": "text", "text": format!("ran {}", call.tool())}]);
        Answer::Result(json!({"content": content, "structuredContent": arguments}))
    }

    fn greeting(&self) -> Value {
        let capabilities = json!({
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true},
            "completions": {},
            "logging": {},
        });
        let mut greeting = json!({"capabilities": capabilities, "instructions": "Mind the mock."});
        let (version, info) = (self.era.version(), json!({"name": "mock", "version": "1"}));
        if self.era == Era::Legacy {
            greeting["protocolVersion"] = version.into();
            greeting["serverInfo"] = info;
        } else {
            greeting["supportedVersions"] = json!([version]);
            greeting["_meta"] = json!({"io.modelcontextprotocol/serverInfo": info});
        }
        greeting
    }

    /// The text of an answer that is one message.
    pub fn message(&self, request: &Seen, answer: &Answer) -> Option<String> {
        match answer {
            Answer::Result(result) => Some(self.success(request, result.clone()).to_string()),
            Answer::Error(code, message) => {
                let error = json!({"code": code, "message": message});
                Some(
                    json!({"jsonrpc": "2.0", "id": request.message["id"], "error": error})
                        .to_string(),
                )
            }
            Answer::Raw(text) => Some(text.clone()),
            Answer::Http(_) | Answer::Hold | Answer::Silence => None,
        }
    }

    pub fn success(&self, request: &Seen, mut result: Value) -> Value {
        if let (Era::Modern, Some(fields)) = (self.era, result.as_object_mut()) {
            let complete = fields.entry("resultType").or_insert("complete".into()) == "complete";
            let cacheable =
                ["/list", "/read", "/discover"].map(|end| request.method().ends_with(end));
            if complete && cacheable.contains(&true) {
                fields.entry("ttlMs").or_insert(60_000.into());
                fields.entry("cacheScope").or_insert("public".into());
            }
        }
        json!({"jsonrpc": "2.0", "id": request.message["id"], "result": result})
    }

    /// Who listens for a notification, and the message for each.
    pub fn audience(&self, method: &str, params: &Value) -> Vec<(Outlet, Value)> {
        let wants = |filter: &Value| match method.split('/').collect::<Vec<_>>()[..] {
            [_, list, "list_changed"] => filter[format!("{list}ListChanged")] == true,
            _ => filter["resourceSubscriptions"]
                .as_array()
                .is_some_and(|all| all.contains(&params["uri"])),
        };
        (self.listeners.iter())
            .filter(|(outlet, _)| !outlet.sender.is_closed())
            .filter(|(_, listen)| listen.is_null() || wants(&listen["params"]["notifications"]))
            .map(|(outlet, listen)| {
                let mut params = params.clone();
                if !listen.is_null() {
                    params["_meta"][SUBSCRIPTION] = listen["id"].clone();
                }
                (outlet.clone(), notification(method, params))
            })
            .collect()
    }
}

pub fn tool_list(names: &[&str]) -> Value {
    let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
    json!({"tools": names.iter().map(tool).collect::<Vec<_>>()})
}

fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}
