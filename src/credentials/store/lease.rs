//! The lock on a Secret store: a Lease of the same name, renewed for as long as it is held.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::object::Object;
use crate::credentials::error::Error;

/// A Lease that has not changed for this long has lost its holder.
const LASTS: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

/// Dropping it gives the Lease back.
pub type Held = DropGuard;

/// Waits for the Lease. `turn` is given up once the Lease is free again.
pub async fn take(
    object: Object<Lease>,
    turn: OwnedMutexGuard<()>,
    tasks: &TaskTracker,
) -> Result<Held, Error> {
    let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "valetkey".to_owned());
    let me = format!("{pod}-{:08x}", rand::random::<u32>());
    // Age is measured on this clock alone, because the clocks of two nodes may differ.
    let mut unchanged = (None, Instant::now());
    loop {
        let lease = object.get_or_create().await?;
        if unchanged.0 != lease.metadata.resource_version {
            unchanged = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let free = holder(&lease).is_none() || unchanged.1.elapsed() > LASTS;
        if free && object.change(&lease, claim(&me)).await?.is_some() {
            break;
        }
        tokio::time::sleep(POLL).await;
    }

    let released = CancellationToken::new();
    let held = released.clone().drop_guard();
    tasks.spawn(async move {
        while released.run_until_cancelled(tokio::time::sleep(RENEW_EVERY)).await.is_some() {
            change_if_held(&object, &me, claim(&me)).await;
        }
        change_if_held(&object, &me, json!({ "spec": { "holderIdentity": null } })).await;
        drop(turn);
    });
    Ok(held)
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn claim(me: &str) -> Value {
    json!({ "spec": {
        "holderIdentity": me,
        "leaseDurationSeconds": LASTS.as_secs(),
        "renewTime": MicroTime(Timestamp::now()),
    } })
}

/// A failure needs no handling: the Lease runs out, and every write to the Secret checks for itself.
async fn change_if_held(object: &Object<Lease>, me: &str, change: Value) {
    let changed = match object.get().await {
        Ok(Some(lease)) if holder(&lease) == Some(me) => object.change(&lease, change).await,
        other => other,
    };
    if let Err(error) = changed {
        tracing::warn!(%error, "the store's Lease was not updated");
    }
}
