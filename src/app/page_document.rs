//! Keeps up with the document that the Connectors page, of this or another replica, has in the store.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::warn;

use super::Sidecar;
use crate::config::{Settings, StoreLocation};
use crate::credentials;

const LOOK_INTERVAL: Duration = Duration::from_secs(3);
/// For pods that have no page. They can be many, and each look is a request to the cluster.
const RARE_LOOK_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct PageDocument {
    latest: Mutex<Option<String>>,
    /// Held from a read until it counts, so that a slow read cannot undo a later one.
    reading: tokio::sync::Mutex<()>,
}

impl PageDocument {
    pub fn new(settings: &Settings) -> Self {
        Self { latest: settings.page_document.clone().into(), reading: Default::default() }
    }
}

impl Sidecar {
    /// The settings, with the page's document as it was last read.
    pub fn current_settings(&self) -> Settings {
        let page_document = self.page_document.latest.lock().clone();
        Settings { page_document, ..self.settings.clone() }
    }

    /// Reads the document, and reloads if it has changed. When this returns, it counts.
    pub async fn take_up_page_document(&self) -> anyhow::Result<()> {
        let _alone = self.page_document.reading.lock().await;
        let document = self.store.page_document().await?;
        let before = std::mem::replace(&mut *self.page_document.latest.lock(), document.clone());
        if before == document { Ok(()) } else { self.reload().await }
    }

    /// Also without an admin key: a replica that has no page still obeys the others'.
    pub(super) async fn follow_page_document(self: Arc<Self>) {
        let interval = match (&self.settings.store, &self.settings.admin_key) {
            (StoreLocation::Kubernetes { .. }, None) => RARE_LOOK_INTERVAL,
            _ => LOOK_INTERVAL,
        };
        let mut was_readable = true;
        loop {
            sleep(interval).await;
            let outcome = self.take_up_page_document().await;
            // A reload reports its own failure.
            let unreadable = outcome.err().filter(|error| error.is::<credentials::Error>());
            if let Some(error) = unreadable.as_ref().filter(|_| was_readable) {
                warn!("keeping the last document of the Connectors page: {error}");
            }
            was_readable = unreadable.is_none();
        }
    }
}
