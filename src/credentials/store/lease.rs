//! The locks of a Secret store, in a Lease of the same name.
//!
//! A Role can name only that one Lease, and a server whose issuer hangs must not hold up the others.
//! So each record's lock is an annotation there, which its holder keeps changing.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::OwnedMutexGuard;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::object::Object;
use crate::credentials::error::Error;

/// A lock that has not changed for this long has lost its holder.
const LASTS: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

/// Dropping it gives the lock back.
pub type Held = DropGuard;

/// One process's wish for one lock.
struct Claim {
    object: Object<Lease>,
    annotation: String,
    /// How the annotation starts while the lock is this claim's.
    holder: String,
}

/// Waits for the lock on `file`. `turn` is given up once the lock is free again.
pub async fn take(
    object: Object<Lease>,
    file: &str,
    turn: OwnedMutexGuard<()>,
    tasks: &TaskTracker,
) -> Result<Held, Error> {
    let claim = Claim::new(object, file);
    claim.wait().await?;

    let released = CancellationToken::new();
    let held = released.clone().drop_guard();
    tasks.spawn(async move {
        while released.run_until_cancelled(sleep(RENEW_EVERY)).await.is_some() {
            claim.update(Some(&claim.stamp())).await;
        }
        claim.update(None).await;
        drop(turn);
    });
    Ok(held)
}

impl Claim {
    fn new(object: Object<Lease>, file: &str) -> Self {
        let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "valetkey".to_owned());
        Self {
            object,
            // Not every server's name is a valid key.
            annotation: format!("valetkey/lock-{}", hex::encode(&Sha256::digest(file)[..8])),
            holder: format!("{file} is held by {pod}-{:08x}", rand::random::<u32>()),
        }
    }

    async fn wait(&self) -> Result<(), Error> {
        // Age is measured on this clock alone, because the clocks of two nodes may differ.
        let (mut seen, mut since) = (None, Instant::now());
        loop {
            let lease = self.object.get_or_create().await?;
            let stamp = lease.annotations().get(&self.annotation);
            if stamp != seen.as_ref() {
                (seen, since) = (stamp.cloned(), Instant::now());
            }
            let is_free = stamp.is_none() || since.elapsed() > LASTS;
            if is_free && self.write(&lease, Some(&self.stamp())).await? {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    /// A failure needs no handling: the lock runs out, and every write to the Secret checks for itself.
    async fn update(&self, stamp: Option<&str>) {
        if let Err(error) = self.write_if_held(stamp).await {
            tracing::warn!(%error, "the store's Lease was not updated");
        }
    }

    async fn write_if_held(&self, stamp: Option<&str>) -> Result<(), Error> {
        let is_held = |lease: &Lease| {
            lease.annotations().get(&self.annotation).is_some_and(|it| it.starts_with(&self.holder))
        };
        while let Some(lease) = self.object.get().await?.filter(is_held) {
            if self.write(&lease, stamp).await? {
                break;
            }
        }
        Ok(())
    }

    /// False if any lock has changed since the Lease was `seen`.
    async fn write(&self, seen: &Lease, stamp: Option<&str>) -> Result<bool, Error> {
        let change = json!({ "metadata": { "annotations": { &self.annotation: stamp } } });
        Ok(self.object.change(seen, change).await?.is_some())
    }

    fn stamp(&self) -> String {
        format!("{} at {}", self.holder, jiff::Timestamp::now())
    }
}
