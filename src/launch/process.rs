//! Runs the agent as if valetkey were not there.
//!
//! The agent stays in valetkey's process group. So it has the terminal, and the shell's job control
//! stops and resumes the two together.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{fs, io};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};

/// The signals that would end valetkey, and with it the agent's servers.
pub struct Signals(SelectAll<BoxStream<'static, Signal>>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let mut streams = SelectAll::new();
        let always = [Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];
        for caught in always.into_iter().chain((!under_nohup()).then_some(Signal::HUP)) {
            let mut arrivals = signal(SignalKind::from_raw(caught.as_raw()))?;
            let arrivals = stream::poll_fn(move |context| arrivals.poll_recv(context));
            streams.push(arrivals.map(move |()| caught).boxed());
        }
        Ok(Self(streams))
    }

    /// Waits for a signal, and gives the exit status of a process that it ended.
    pub async fn interruption(&mut self) -> u8 {
        status_after(self.next().await.as_raw())
    }

    /// Passes signals on until `agent` ends, and gives its exit status.
    pub async fn relay_to(&mut self, mut agent: Child) -> io::Result<u8> {
        let id = agent.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let id = id.ok_or(io::ErrorKind::NotFound)?;
        let mut changes = signal(SignalKind::child())?;
        loop {
            stop_with(id);
            let signal = tokio::select! {
                status = agent.wait() => return status.map(exit_status),
                _ = changes.recv() => continue,
                signal = self.next() => signal,
            };
            // To most agents a second Ctrl-C means "quit", and the terminal has sent them the first.
            let typed = [Signal::INT, Signal::QUIT].contains(&signal) && has_the_keyboard();
            if !typed && let Err(error) = process::kill_process(id, signal) {
                tracing::warn!(%error, "cannot pass a signal on to the agent");
            }
        }
    }

    async fn next(&mut self) -> Signal {
        self.0.select_next_some().await
    }
}

/// Closes this process's `/proc/PID/environ` and memory to the user's other processes.
pub fn hide_from_agent() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// An agent that reads Ctrl-Z as a key may stop only itself. The shell would go on waiting for
/// valetkey, and nobody would read the terminal.
fn stop_with(agent: Pid) {
    let stopped =
        process::waitid(WaitId::Pid(agent), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
    if matches!(stopped, Ok(Some(_))) && has_the_keyboard() {
        _ = process::kill_current_process_group(Signal::TSTP);
    }
}

fn exit_status(status: ExitStatus) -> u8 {
    match status.signal() {
        Some(signal) => status_after(signal),
        None => status.code().map_or(1, |code| code as u8),
    }
}

/// As shells report it.
fn status_after(signal: i32) -> u8 {
    (128 + signal) as u8
}

fn has_the_keyboard() -> bool {
    fs::File::open("/dev/tty")
        .is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(process::getpgrp()))
}

/// Whether SIGHUP is ignored. Catching it would undo that for the agent.
fn under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (Signal::HUP.as_raw() - 1)) != 0)
}
