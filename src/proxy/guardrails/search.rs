//! Puts `search_tool` and `use_tool` in the place of the merged list.

mod tools;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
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
use crate::secret::redact_text;

const MOST_RESULTS: usize = 5;

/// For a server that changes its list and tells nobody.
const OLDEST_LIST: Duration = Duration::from_secs(60);

pub struct Search {
    policy: Arc<Policy>,
    servers: Vec<Arc<str>>,
    /// Each holds only tools that its agent may see, so a hidden one cannot even sway the order.
    indexes: Mutex<HashMap<(String, Era), Arc<Indexed>>>,
}

#[derive(Default)]
struct Indexed {
    tools: Vec<Arc<Entry>>,
    index: OnceLock<Index>,
}

impl Stage for Search {
    fn concerns(&self, call: &Call) -> bool {
        call.is_merged() && self.policy.search(call.agent())
    }

    async fn call(&self, call: Call, next: &Stack) -> Outcome {
        match call.method {
            Method::List(ListKind::Tools) => {
                let is_open =
                    |server: &&str| self.policy.server_access(call.agent(), server).allows();
                let servers: Vec<_> =
                    self.servers.iter().map(Arc::as_ref).filter(is_open).collect();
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
    pub fn new(policy: Arc<Policy>, servers: Vec<Arc<str>>) -> Self {
        Self { policy, servers, indexes: Mutex::default() }
    }

    async fn search(&self, call: Call, next: &Stack) -> Outcome {
        tools::note_own(&call, tools::search_tool(&[]));
        let query = tools::query(&call)?;
        let list = call.aside(Method::List(ListKind::Tools), Object::default());
        let list = Call { max_age: OLDEST_LIST, trail: call.trail.clone(), ..list };
        let Reply::List(Listing { entries, left_out, .. }) = next.call(list).await? else {
            return Err(Failure::internal("the tools could not be listed"));
        };
        let indexed = self.indexed(&call, entries);
        let best = spawn_blocking(move || indexed.best(&query)).await;
        let best = best.map_err(|ended| Failure::internal(ended.to_string()))?;

        let mut found = Object::default();
        if best.is_empty() {
            found.set("hint", "No tool matches. Try other words, or the name of a server.");
        }
        found.set("tools", Json::array(best));
        // Otherwise the model would conclude that there is no such tool.
        if !left_out.is_empty() {
            let causes =
                left_out.iter().map(|(server, cause)| (&**server, Json::of(redact_text(cause))));
            found.set("unavailable_servers", causes.collect::<Object>());
        }
        let content = json!([{ "type": "text", "text": found.to_string() }]);
        Ok(Reply::result(Object::default().with("content", content)))
    }

    /// The earlier index serves for as long as the agent's list stays the same.
    fn indexed(&self, call: &Call, tools: Vec<Arc<Entry>>) -> Arc<Indexed> {
        let mut indexes = self.indexes.lock();
        let indexed = indexes.entry((call.agent().to_owned(), call.era())).or_default();
        if indexed.tools != tools {
            *indexed = Arc::new(Indexed { tools, index: OnceLock::new() });
        }
        indexed.clone()
    }
}

impl Indexed {
    /// Blocks. Searches that come together wait for one index to be built.
    fn best(&self, query: &str) -> Vec<Object> {
        let texts = self.tools.iter().map(|tool| (tool.name.as_str(), tool.definition.to_string()));
        let found = self.index.get_or_init(|| Index::new(texts)).search(query);
        found.take(MOST_RESULTS).map(|position| self.tools[position].definition.clone()).collect()
    }
}
