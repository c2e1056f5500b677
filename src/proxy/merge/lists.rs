//! Merged lists.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::{Member, Merged};
use crate::mcp::{Call, Entry, Failure, ListKind, Listing, Method, Object, Outcome, Reply, code};
use crate::proxy::names::Names;

/// How long a merged list waits for a server. `list_changed` follows when that one arrives.
pub const PATIENCE: Duration = Duration::from_secs(10);

impl Merged {
    pub(super) async fn list(&self, kind: ListKind, call: Call) -> Outcome {
        let (members, names) = (self.members(&call), self.names(&call));
        call.trail.start_waiting();
        let lists =
            members.iter().map(|member| member.list_within(PATIENCE, kind, call.max_age, &call));
        let lists = join_all(lists).await;
        call.trail.stop_waiting();

        // With a mark on those whose name needs no hash.
        let mut entries = Vec::new();
        let mut left_out = Vec::new();
        for (member, list) in members.iter().zip(lists) {
            let list = list.unwrap_or_else(|failure| {
                left_out.push((member.name.clone(), failure.into_cause()));
                None
            });
            // Only these could claim one of its names, and asking all would cost servers times tools.
            let rivals = names.servers.iter().filter(|other| other.starts_with(&**member.name));
            let names = Names { servers: &rivals.cloned().collect::<Vec<_>>(), ..names };
            for entry in list.unwrap_or_default() {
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
        Ok(Reply::List(Listing { left_out, ..Listing::new(kind, without_repeats(&entries)) }))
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

    pub(super) async fn list_within(
        self,
        patience: Duration,
        kind: ListKind,
        max_age: Duration,
        call: &Call,
    ) -> Result<Option<Vec<Arc<Entry>>>, Failure> {
        timeout(patience, self.list(kind, max_age, call)).await.map_err(|_| {
            Failure::Unavailable {
                server: self.name.to_string(),
                cause: format!("it is slow to list its {}; try again shortly", kind.capability()),
                may_have_run: false,
            }
        })?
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
