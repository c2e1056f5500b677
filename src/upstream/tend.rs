//! What goes on between calls: probing, reconnecting, and closing what is idle.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::link::Link;
use super::links::Links;
use super::peer::{Peer, State};
use crate::mcp::ListKind;
use crate::telemetry::call::Trace;
use crate::telemetry::metrics;

const TICK: Duration = Duration::from_secs(1);

/// Connects once, so that readiness and the first hello have something to go by, and again while
/// the server is down.
pub async fn probe(peer: Arc<Peer>) {
    metrics::server_up(&peer.name, false);
    let mut backoff = peer.backoff();
    loop {
        if peer.status().state != State::Up {
            let link = Link::for_probe(peer.clone());
            if link.session().await.is_ok() {
                // Knowing the names lets a refused call be counted under its tool.
                _ = link.reading(ListKind::Tools, Trace::default()).wait().await;
            }
        }
        if peer.status().state == State::Up {
            peer.reaches(|state| *state != State::Up).await;
            backoff.reset();
        }
        sleep(backoff.advance()).await;
    }
}

pub async fn links(links: Arc<Links>) {
    // By the link's address. The task holds the link, so no other can have that meanwhile.
    let mut repairs: HashMap<usize, AbortOnDropHandle<()>> = HashMap::new();
    loop {
        sleep(TICK).await;
        repairs.retain(|_, task| !task.is_finished());
        for link in links.sweep() {
            let address = Arc::as_ptr(&link).addr();
            repairs
                .entry(address)
                .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(repair(link))));
        }
    }
}

/// Brings a link up to date for as long as an agent listens to it.
async fn repair(link: Arc<Link>) {
    if let Some(session) = link.open_session() {
        // A process reads its credentials once, so a new one takes over when they change.
        if session.connection.wire.is_outdated(&link.peer().server) {
            session.connection.retire();
        }
        session.match_subscriptions().await;
    }
    let mut backoff = link.peer().backoff();
    while link.audience().has_listeners() {
        if link.session().await.is_ok() {
            let is_due = link.audience().take_doubt() || link.owes_lists();
            if !is_due || link.recheck_lists().await.is_ok() {
                return;
            }
            link.audience().note_gap();
        }
        sleep(backoff.advance()).await;
    }
}
