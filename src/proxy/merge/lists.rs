//! Merged lists.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::{Member, Merged};
use crate::mcp::{Call, Entry, Failure, ListKind, Listing, Method, Object, Outcome, Reply, code};

/// How long a merged list waits for a server. `list_changed` follows when that one arrives.
pub const PATIENCE: Duration = Duration::from_secs(10);

impl Merged {
    pub(super) async fn list(&self, kind: ListKind, call: Call) -> Outcome {
        let (members, names) = (self.members(&call), self.names(&call));
        call.trail.start_waiting();
        let lists =
            members.iter().map(|member| timeout(PATIENCE, member.list(kind, call.max_age, &call)));
        let lists = join_all(lists).await;
        call.trail.stop_waiting();

        // With a mark on those whose name needs no hash.
        let mut entries = Vec::new();
        for (member, list) in members.iter().zip(lists) {
            for entry in list.ok().and_then(Result::ok).flatten().unwrap_or_default() {
                entries.push(match kind {
                    ListKind::Resources | ListKind::Templates => (entry, false),
                    ListKind::Tools | ListKind::Prompts => {
                        let name = names.merged(member.name, &entry.name);
                        let is_plain = name == [member.name, names.separator, &entry.name].concat();
                        (Arc::new(entry.renamed(name)), is_plain)
                    }
                });
            }
        }
        Ok(Reply::List(Listing::new(kind, without_repeats(&entries))))
    }
}

impl Member<'_> {
    /// What the agent may see of the list, or `None` if the server has no such list.
    pub(super) async fn list(
        self,
        kind: ListKind,
        max_age: Duration,
        call: &Call,
    ) -> Result<Option<Vec<Arc<Entry>>>, Failure> {
        let call = Call { max_age, ..call.aside(Method::List(kind), Object::default()) };
        match self.stack.call(call).await {
            Ok(Reply::List(listing)) => Ok(Some(listing.entries)),
            Ok(_) | Err(Failure::Invalid { code: code::METHOD_NOT_FOUND, .. }) => Ok(None),
            Err(failure) => Err(failure),
        }
    }
}

/// A name goes to the first server that has it. But no server can take over another's hashed name by
/// spelling it out.
fn without_repeats(entries: &[(Arc<Entry>, bool)]) -> Vec<Arc<Entry>> {
    let hashed = entries.iter().filter(|(_, is_plain)| !is_plain);
    let hashed: HashSet<_> = hashed.map(|(entry, _)| &entry.name).collect();
    let mut seen = HashSet::new();
    let kept = entries.iter().filter(|(entry, is_plain)| {
        !(*is_plain && hashed.contains(&entry.name)) && seen.insert(&entry.name)
    });
    kept.map(|(entry, _)| entry.clone()).collect()
}
