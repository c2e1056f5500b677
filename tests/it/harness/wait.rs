//! Waiting for conditions, so that no test depends on the machine's speed.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long anything may take before its test fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// Awaits a future that must not hang.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Asks again and again until `check` holds.
pub async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !check().await {
            sleep(PAUSE).await;
        }
    })
    .await;
}

/// Looks again and again until there is something to return.
pub(super) async fn found<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    soon(what, async {
        loop {
            match look() {
                Some(value) => return value,
                None => sleep(PAUSE).await,
            }
        }
    })
    .await
}

pub(super) const PAUSE: Duration = Duration::from_millis(20);
