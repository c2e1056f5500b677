//! Running outside programs to their end.

use std::io::{Seek, Write};
use std::process::{Command, Output};

pub trait Run {
    /// Gives the program this text as its standard input.
    fn input(&mut self, text: &str) -> &mut Self;
    /// Runs a program that must succeed, and returns its standard output.
    fn succeeds(&mut self) -> String;
    /// Runs a program that must fail, and returns its standard error.
    fn fails(&mut self) -> String;
}

impl Run for Command {
    fn input(&mut self, text: &str) -> &mut Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file.rewind().unwrap();
        self.stdin(file)
    }

    #[track_caller]
    fn succeeds(&mut self) -> String {
        String::from_utf8_lossy(&finish(self, true).stdout).into_owned()
    }

    #[track_caller]
    fn fails(&mut self) -> String {
        String::from_utf8_lossy(&finish(self, false).stderr).into_owned()
    }
}

#[track_caller]
fn finish(command: &mut Command, success: bool) -> Output {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("{command:?} did not start ({error}): run the scripts in .ci/install"),
    };
    assert!(
        output.status.success() == success,
        "{command:?} ended with {}\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    output
}
