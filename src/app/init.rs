//! Process 1 of a container, which inherits every orphan and must reap it.
//!
//! Reaping beside tokio would take the exit statuses of local servers. So process 1 does nothing else,
//! and valetkey runs as its child.

use std::io;
use std::process::{Command, ExitCode};

use futures_util::{StreamExt, stream};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

const HEARD: [Signal; 4] = [Signal::CHILD, Signal::TERM, Signal::INT, Signal::HUP];

pub fn is_process_one() -> bool {
    std::process::id() == 1
}

/// Runs this process's own command line again, passes signals on to it, and returns its status.
pub async fn supervise() -> io::Result<ExitCode> {
    let mut signals = stream::SelectAll::new();
    for heard in HEARD {
        let mut source = signal(SignalKind::from_raw(heard.as_raw()))?;
        signals.push(
            stream::poll_fn(move |context| source.poll_recv(context)).map(move |()| heard).boxed(),
        );
    }
    let mut command = Command::new(std::env::current_exe()?);
    // In a group of its own, or a terminal's Ctrl-C would reach it twice.
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let child = Pid::from_child(&command.args(std::env::args_os().skip(1)).spawn()?);

    while let Some(signal) = signals.next().await {
        if signal != Signal::CHILD {
            _ = kill_process(child, signal);
        }
        while let Ok(Some((ended, status))) = wait(WaitOptions::NOHANG) {
            if ended == child {
                let code = status.exit_status().or(status.terminating_signal().map(|it| 128 + it));
                return Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1).into());
            }
        }
    }
    Ok(ExitCode::FAILURE)
}
