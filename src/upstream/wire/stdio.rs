//! The stdio transport: one message a line.

use std::time::Duration;

use async_stream::stream;
use futures_util::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::Incoming;
use super::process::Process;
use crate::buffer;
use crate::config::Launch;
use crate::mcp::Message;
use crate::rope::Rope;
use crate::upstream::fault::{Fault, excerpt};
use crate::upstream::peer::Peer;

const QUEUED_MESSAGES: usize = 16;
const READ_SIZE: usize = 64 * 1024;

/// How long the end of stdout waits for the exit status that usually follows it.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Stdio {
    /// A task does the writing, so that a cancelled call never leaves half a line in the pipe.
    queue: mpsc::Sender<Rope>,
    pub launch: Launch,
}

impl Stdio {
    pub fn open(peer: &Peer, closed: &CancellationToken) -> Result<(Self, Incoming), Fault> {
        let launch = peer.server.launch()?;
        let Process { stdin, stdout, exit } = Process::start(peer, &launch, closed.clone())?;
        let (queue, queued) = mpsc::channel(QUEUED_MESSAGES);
        tokio::spawn(closed.clone().run_until_cancelled_owned(write(queued, stdin)));
        let incoming = read(peer.name.to_string(), stdout, exit, peer.context.replies.largest());
        Ok((Self { queue, launch }, incoming))
    }

    pub async fn send(&self, message: &Message) -> Result<(), Fault> {
        self.queue.send(message.encode_line("", "\n")).await.map_err(|_| Fault::SessionGone)
    }
}

async fn write(mut queued: mpsc::Receiver<Rope>, mut stdin: ChildStdin) {
    while let Some(mut line) = queued.recv().await {
        // A broken pipe is reported by the reader, which learns why.
        _ = stdin.write_all_buf(&mut line).await;
    }
}

fn read(
    server: String,
    stdout: ChildStdout,
    exit: oneshot::Receiver<String>,
    longest: usize,
) -> Incoming {
    let mut stdout = BufReader::with_capacity(READ_SIZE, stdout);
    let messages = stream! {
        loop {
            let mut line = Vec::new();
            let mut limited = (&mut stdout).take(longest as u64 + 2);
            if let Ok(0) | Err(_) = limited.read_until(b'\n', &mut line).await {
                break;
            }
            if line.trim_ascii_end().len() > longest {
                // Nothing tells which call this answers, so all that are in flight must fail.
                yield Err(buffer::Error::TooLarge(longest).into());
            }
            let line = bytes::Bytes::from(line);
            match Message::parse(line.clone()) {
                Ok(message) => yield Ok(message),
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(_) => info!(server, "skipped a line on stdout: {}", excerpt(&line)),
            }
        }
        let report = timeout(EXIT_PATIENCE, exit).await.ok().and_then(Result::ok);
        yield Err(Fault::Lost(report.unwrap_or_else(|| "it closed its stdout".into())));
    };
    messages.boxed()
}
