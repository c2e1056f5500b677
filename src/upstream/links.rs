//! The bounded table of one server's links.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::fault::Fault;
use super::link::Link;
use super::peer::Peer;
use crate::mcp::{Caller, Capabilities, Era, KeyId};

const MOST_FOR_A_KEY: usize = 8;
const MOST_PROCESSES: usize = 32;
const MOST_SESSIONS: usize = 1024;
const LONGEST_IDLE: Duration = Duration::from_secs(30 * 60);

pub struct Links {
    peer: Arc<Peer>,
    table: Mutex<HashMap<Owner, Row>>,
}

/// Most agents never end their sessions, so a link belongs to a key and not to a session.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Owner {
    key: KeyId,
    era: Era,
    capabilities: Capabilities,
}

struct Row {
    link: Arc<Link>,
    used: Instant,
}

impl Links {
    pub fn new(peer: Arc<Peer>) -> Self {
        Self { peer, table: Mutex::default() }
    }

    /// A legacy agent subscribes once, where a modern one's stream names its resources again.
    pub fn inherit_subscriptions(&self, earlier: &Self) {
        for (owner, Row { link: old, used }) in earlier.table.lock().iter() {
            if owner.era == Era::Legacy && !old.audience().uris().is_empty() {
                let link =
                    Link::new(self.peer.clone(), old.terms.version, owner.capabilities.clone());
                link.audience().copy_subscriptions(old.audience());
                self.table.lock().insert(owner.clone(), Row { link, used: *used });
            }
        }
    }

    pub fn existing(&self, caller: &Caller) -> Option<Arc<Link>> {
        self.table.lock().get(&self.owner(caller)).map(|row| row.link.clone())
    }

    pub fn get(&self, caller: &Caller) -> Result<Arc<Link>, Fault> {
        let mut owner = self.owner(caller);
        let mut table = self.table.lock();
        if let Some(row) = table.get_mut(&owner) {
            row.used = Instant::now();
            return Ok(row.link.clone());
        }
        let most = if self.peer.is_local() { MOST_PROCESSES } else { MOST_SESSIONS };
        make_room(&mut table, MOST_FOR_A_KEY, |other| other.key == owner.key)?;
        make_room(&mut table, most, |_| true)?;

        owner.capabilities = owner.capabilities.detached();
        let link = Link::new(self.peer.clone(), caller.version, owner.capabilities.clone());
        table.insert(owner, Row { link: link.clone(), used: Instant::now() });
        Ok(link)
    }

    /// Drops the links that have long been idle, and returns the others.
    pub fn sweep(&self) -> Vec<Arc<Link>> {
        let mut table = self.table.lock();
        table.values_mut().filter(|row| row.is_busy()).for_each(|row| row.used = Instant::now());
        table.retain(|_, row| row.used.elapsed() < LONGEST_IDLE);
        table.values().map(|row| row.link.clone()).collect()
    }

    fn owner(&self, caller: &Caller) -> Owner {
        let mut capabilities = caller.capabilities.clone();
        if self.peer.hides_roots() {
            capabilities = capabilities.without("roots");
        }
        // The merged endpoint cannot route an extension's methods, so no server should start one.
        if caller.endpoint.is_none() {
            capabilities = capabilities.without("extensions").without("tasks");
        }
        Owner { key: caller.principal.key, era: caller.version.era(), capabilities }
    }
}

impl Row {
    /// Each call and each listener holds the link.
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.link) > 1
    }
}

/// If `most` links are `counted`, drops the one that has been idle longest.
fn make_room(
    table: &mut HashMap<Owner, Row>,
    most: usize,
    counted: impl Fn(&Owner) -> bool,
) -> Result<(), Fault> {
    let rows = table.iter().filter(|(owner, _)| counted(owner));
    if rows.clone().count() < most {
        return Ok(());
    }
    let idlest = rows.filter(|(_, row)| !row.is_busy()).min_by_key(|(_, row)| row.used);
    let all_busy =
        || Fault::Unreachable(format!("the limit of {most} sessions is reached; try later"));
    let owner = idlest.ok_or_else(all_busy)?.0.clone();
    table.remove(&owner);
    Ok(())
}
