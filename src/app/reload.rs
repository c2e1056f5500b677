//! Takes up a changed configuration, and keeps the last good one otherwise.

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use tracing::{error, info, warn};

use super::Sidecar;
use crate::config;
use crate::telemetry::metrics;

/// Looking, unlike inotify, also sees Kubernetes swap a symlink.
pub const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// A file that is being written in place could otherwise be read while it still lacks its rules.
const SETTLING_TIME: Duration = Duration::from_millis(50);

impl Sidecar {
    /// Reads the configuration again. When this returns, the new one counts.
    pub async fn reload(&self) -> anyhow::Result<()> {
        let _alone = self.reloading.lock().await;
        let loaded = config::load(&self.current_settings());
        metrics::reloaded(loaded.is_ok());
        let config =
            loaded.inspect_err(|why| error!("the configuration is not reloaded: {why}"))?;
        self.gateway.configure(&config);
        self.door.keys.configure(&config);
        config.warnings.iter().for_each(|warning| warn!("{warning}"));
        info!(servers = config.servers.len(), "reloaded the configuration");
        self.config.store(config.into());
        Ok(())
    }

    /// From now on, reloads on SIGHUP and when a file or the page's document changes, unless the
    /// settings say not to.
    pub fn reload_on_change(self: &Arc<Self>) -> std::io::Result<()> {
        let mut hangup = signal(SignalKind::hangup())?;
        if !self.settings.reload {
            return Ok(());
        }
        tokio::spawn(self.clone().follow_page_document());
        let sidecar = self.clone();
        let mut loaded = self.config().fingerprint;
        tokio::spawn(async move {
            loop {
                let is_asked = tokio::select! {
                    _ = hangup.recv() => true,
                    () = sleep(LOOK_INTERVAL) => false,
                };
                let seen = config::fingerprint(&sidecar.settings);
                if seen != loaded {
                    sleep(SETTLING_TIME).await;
                }
                if is_asked || (seen != loaded && seen == config::fingerprint(&sidecar.settings)) {
                    loaded = seen;
                    _ = sidecar.reload().await;
                }
            }
        });
        Ok(())
    }
}
