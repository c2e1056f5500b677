//! A child process whose output can be read while it runs.

use std::fs;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::wait::found;

/// Killed when dropped. If the test is failing, the end of its standard error is shown.
pub struct Process {
    child: Child,
    name: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts `command`, leaving its standard input as the caller set it.
    pub fn spawn(command: &mut Command) -> Process {
        let name = command.get_program().display().to_string();
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("{name} did not start: {error}"));
        Process { child, name, stdout, stderr }
    }

    /// Runs `command` to its end, with no input.
    pub async fn run(command: &mut Command) -> Ran {
        Process::spawn(command.stdin(Stdio::null())).wait().await
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Waits for a whole line, on either output, that holds `part`.
    pub async fn line(&mut self, part: &str) -> String {
        found(&format!("{part:?} from {}", self.name), || {
            let exit = self.child.try_wait().unwrap();
            let line = [self.stderr(), self.stdout()]
                .iter()
                .find_map(|output| whole_lines(output).find(|line| line.contains(part)))
                .map(str::to_owned);
            assert!(line.is_some() || exit.is_none(), "{} ended without {part:?}", self.name);
            line
        })
        .await
    }

    /// Waits for the exit.
    pub async fn wait(&mut self) -> Ran {
        let what = format!("{} to exit", self.name);
        let status = found(&what, || self.child.try_wait().unwrap()).await;
        Ran { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let stderr = self.stderr();
            let end = &stderr[stderr.floor_char_boundary(stderr.len().saturating_sub(6000))..];
            eprintln!("--- standard error of {} ---\n{end}", self.name);
        }
    }
}

/// What a finished process left.
#[derive(Debug)]
pub struct Ran {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Asserts exit status 0, and returns the standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts exit status 1, and returns the standard error.
    #[track_caller]
    pub fn failure(self) -> String {
        assert_eq!(self.code, Some(1), "\n{}{}", self.stdout, self.stderr);
        self.stderr
    }

    /// Asserts exit status 0, and parses the standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        let stdout = self.success();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in:\n{stdout}"))
    }
}

/// Whether a process lives. One that has ended and waits to be reaped does not.
pub fn is_running(pid: u32) -> bool {
    if cfg!(target_os = "linux") {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    } else {
        rustix::process::test_kill_process(Pid::from_raw(pid.cast_signed()).unwrap()).is_ok()
    }
}

/// Leaves out a last line that is still being written.
pub(super) fn whole_lines(output: &str) -> impl Iterator<Item = &str> {
    output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'))
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}
