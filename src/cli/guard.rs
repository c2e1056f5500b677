//! Commands that pin what servers offer.

mod lock;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Pin each server's tool definitions and instructions in mcp.lock
    ///
    /// While that file exists, a tool that is new or has changed is held back until it is locked again.
    #[command(
        after_help = "Examples:\n  valetkey lock && git add mcp.lock\n  valetkey lock --check"
    )]
    Lock(lock::Arguments),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Lock(arguments) => lock::run(arguments).await,
        }
    }
}
