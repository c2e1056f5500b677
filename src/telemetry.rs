//! Metrics, traces, logs and the audit line.
//!
//! [`init`] says where they go, and [`call`] is what a call reports to. Nothing here makes a call wait:
//! audit lines and spans are queued, up to a bound, and written by threads of their own.

pub mod activity;
mod audit;
pub mod call;
mod export;
mod handles;
mod logs;
pub mod metrics;
mod outcome;
mod resource;
mod spool;
mod trace;

use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use anyhow::Context;
use tokio::sync::oneshot;
use tracing::{Level, warn};

use crate::files;
pub use outcome::Outcome;

/// How long an exit waits for whatever reads the audit lines.
const AUDIT_PATIENCE: Duration = Duration::from_secs(4);

/// Where logs and audit lines go.
pub enum Output {
    /// Logs on stderr and audit lines on stdout.
    Sidecar { audit_payloads: bool },
    /// Warnings on stderr, and neither audit lines nor spans.
    Quiet,
    /// Both at the end of a file, because an agent has the terminal.
    File(PathBuf),
}

/// Sets up the process's telemetry. It works once.
pub fn init(output: Output) -> anyhow::Result<Telemetry> {
    match output {
        Output::Sidecar { audit_payloads } => {
            logs::to_stderr(Level::INFO)?;
            audit::start(io::stdout(), audit_payloads)?;
            export::start();
        }
        Output::Quiet => logs::to_stderr(Level::WARN)?,
        Output::File(path) => {
            let file = files::open_log(&path)
                .with_context(|| format!("cannot open the log file {}", path.display()))?;
            logs::to_file(file.try_clone()?)?;
            audit::start(file, false)?;
            export::start();
        }
    }
    Ok(Telemetry(()))
}

/// The duty to flush before the process ends.
#[must_use = "queued audit lines and spans are lost without `finish`"]
pub struct Telemetry(());

impl Telemetry {
    pub async fn finish(self) {
        let (audited, exported) = tokio::join!(
            finishes_within(AUDIT_PATIENCE, audit::finish),
            finishes_within(export::patience(), export::finish),
        );
        if !audited {
            warn!("the last audit lines are lost, because nothing reads them");
        }
        if !exported {
            warn!("the last spans are lost; OTEL_BSP_EXPORT_TIMEOUT gives the collector more time");
        }
    }
}

/// Not `spawn_blocking`: the runtime waits for those tasks at exit, however long they hang.
async fn finishes_within(limit: Duration, work: fn()) -> bool {
    let (done, finished) = oneshot::channel();
    thread::spawn(move || {
        work();
        done.send(())
    });
    matches!(tokio::time::timeout(limit, finished).await, Ok(Ok(())))
}

/// A variable's value. An empty one counts as unset.
fn setting(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Text that an agent or a server chose, made fit to keep: without secrets, and short.
fn label(text: &str) -> String {
    const LONGEST: usize = 256;
    let clean = crate::secret::redact_text(text);
    clean[..clean.floor_char_boundary(LONGEST)].to_owned()
}
