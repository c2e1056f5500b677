//! A mock's stdio transport: the test's end of `relay.sh`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::OpenOptions;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Seen;
use super::outlet::{Framing, Outlet};
use super::state::Shared;
use crate::harness::process::{is_running, whole_lines};
use crate::harness::repository;
use crate::harness::wait::PAUSE;

pub struct Pipes {
    folder: TempDir,
    _accepting: AbortOnDropHandle<()>,
}

impl Pipes {
    pub fn open(shared: &Arc<Shared>) -> Pipes {
        let folder = TempDir::new().unwrap();
        let task = tokio::spawn(accept(folder.path().to_owned(), shared.clone()));
        Pipes { folder, _accepting: AbortOnDropHandle::new(task) }
    }

    pub fn command(&self) -> Value {
        json!(["sh", repository("tests/it/harness/mock/relay.sh"), self.folder.path()])
    }

    pub fn pids(&self) -> Vec<u32> {
        pids(self.folder.path())
    }

    pub fn is_open(&self, pid: u32) -> bool {
        self.folder.path().join(format!("{pid}.in")).exists()
    }
}

fn pids(folder: &Path) -> Vec<u32> {
    let announced = fs::read_to_string(folder.join("pids")).unwrap_or_default();
    whole_lines(&announced).map(|line| line.parse().unwrap()).collect()
}

async fn accept(folder: PathBuf, shared: Arc<Shared>) {
    let mut processes = JoinSet::new();
    loop {
        for pid in pids(&folder).into_iter().skip(processes.len()) {
            processes.spawn(converse(pid, folder.join(pid.to_string()), shared.clone()));
        }
        sleep(PAUSE).await;
    }
}

async fn converse(pid: u32, pipes: PathBuf, shared: Arc<Shared>) {
    relay(pid, &pipes, shared).await;
    let _ = fs::remove_file(pipes.with_extension("in"));
}

async fn relay(pid: u32, pipes: &Path, shared: Arc<Shared>) {
    let input = OpenOptions::new().open_receiver(pipes.with_extension("in")).unwrap();
    // This succeeds only once the script has opened both pipes, so `input` cannot end too early.
    let mut output = loop {
        match OpenOptions::new().open_sender(pipes.with_extension("out")) {
            Ok(output) => break output,
            Err(_) if is_running(pid) => sleep(PAUSE).await,
            Err(_) => return,
        }
    };
    let (outlet, mut outgoing) = Outlet::new(Framing::Lines);

    let reading = async {
        let mut lines = BufReader::new(input).lines();
        while let Ok(Some(body)) = lines.next_line().await {
            let message = serde_json::from_str(&body).unwrap_or_default();
            let seen = Seen { body, message, ..Seen::default() };
            let scripted = shared.arrive(&seen);
            shared.respond(seen, scripted, outlet.clone()).await;
        }
    };
    let writing = async {
        while let Some(text) = outgoing.recv().await
            && output.write_all(text.as_bytes()).await.is_ok()
        {}
    };
    tokio::select! {
        () = reading => {}
        () = writing => {}
    }
}
