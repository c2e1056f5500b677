//! Puts `search_tool` and `use_tool` in the place of the merged list.

mod tools;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::task::spawn_blocking;

use self::tools::{SEARCH_TOOL, USE_TOOL};
use super::index::Index;
use crate::mcp::{
    Call, Entry, Era, Failure, Json, ListKind, Listing, Method, Object, Outcome, Reply,
};
use crate::policy::Policy;
use crate::proxy::layer::{Stack, Stage};
use crate::upstream::{State, Upstream};

const MOST_RESULTS: usize = 5;

/// For a server that changes its list and tells nobody.
const OLDEST_LIST: Duration = Duration::from_secs(60);

pub struct Search {
    policy: Arc<Policy>,
    upstreams: Vec<Arc<Upstream>>,
    /// Each holds only tools that its agent may see, so a hidden one cannot even sway the order.
    indexes: Mutex<HashMap<(String, Era), Arc<Indexed>>>,
}

struct Indexed {
    tools: Vec<Arc<Entry>>,
    index: Index,
}

impl Stage for Search {
    fn concerns(&self, call: &Call) -> bool {
        call.is_merged() && self.policy.search(call.agent())
    }

    async fn call(&self, call: Call, next: &Stack) -> Outcome {
        match call.method {
            Method::List(ListKind::Tools) => {
                let servers: Vec<_> = self.servers(&call).map(|it| &**it.name()).collect();
                let tools = vec![tools::search_tool(&servers), tools::use_tool()];
                Ok(Reply::List(Listing::new(ListKind::Tools, tools)))
            }
            Method::CallTool if call.name() == SEARCH_TOOL => self.search(call, next).await,
            Method::CallTool if call.name() == USE_TOOL => next.call(tools::unwrap(call)?).await,
            Method::Initialize | Method::Discover => {
                Ok(next.call(call).await?.each_message(tools::introduce))
            }
            _ => next.call(call).await,
        }
    }
}

impl Search {
    pub fn new(policy: Arc<Policy>, upstreams: Vec<Arc<Upstream>>) -> Self {
        Self { policy, upstreams, indexes: Mutex::default() }
    }

    fn servers(&self, call: &Call) -> impl Iterator<Item = &Arc<Upstream>> {
        self.upstreams
            .iter()
            .filter(|it| self.policy.server_access(call.agent(), it.name()).allows())
    }

    async fn search(&self, call: Call, next: &Stack) -> Outcome {
        tools::note_own(&call, tools::search_tool(&[]));
        let query = tools::query(&call)?;
        let indexed = self.indexed(&call, next).await?;
        let best = indexed.index.search(&query).take(MOST_RESULTS);
        let best: Vec<_> =
            best.map(|position| indexed.tools[position].definition.clone()).collect();

        let mut found = Object::default();
        if best.is_empty() {
            found.set("hint", "No tool matches. Try other words, or the name of a server.");
        }
        found.set("tools", Json::array(best));
        // Otherwise the model would conclude that there is no such tool.
        let unavailable: Object = self.servers(&call).filter_map(|it| outage(it)).collect();
        if !unavailable.is_empty() {
            found.set("unavailable_servers", unavailable);
        }
        let content = json!([{ "type": "text", "text": found.to_string() }]);
        Ok(Reply::result(Object::default().with("content", content)))
    }

    /// The merged list as the agent would get it, indexed again only if it has changed.
    async fn indexed(&self, call: &Call, next: &Stack) -> Result<Arc<Indexed>, Failure> {
        let list = call.aside(Method::List(ListKind::Tools), Object::default());
        let list = Call { max_age: OLDEST_LIST, trail: call.trail.clone(), ..list };
        let Reply::List(Listing { entries: tools, .. }) = next.call(list).await? else {
            return Err(Failure::internal("the tools could not be listed"));
        };
        let reader = (call.agent().to_owned(), call.era());
        let known = self.indexes.lock().get(&reader).cloned();
        if let Some(known) = known.filter(|known| known.tools == tools) {
            return Ok(known);
        }
        let indexed = spawn_blocking(|| {
            let texts = tools.iter().map(|tool| (tool.name.as_str(), tool.definition.to_string()));
            Arc::new(Indexed { index: Index::new(texts), tools })
        });
        let indexed = indexed.await.map_err(|ended| Failure::internal(ended.to_string()))?;
        self.indexes.lock().insert(reader, indexed.clone());
        Ok(indexed)
    }
}

fn outage(server: &Upstream) -> Option<(String, Json)> {
    match server.status().state {
        State::Up => None,
        State::Starting => Some((server.name().to_string(), "it is still starting".into())),
        State::Down { cause, .. } => Some((server.name().to_string(), cause.as_str().into())),
    }
}
