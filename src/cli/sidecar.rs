//! Commands that run the sidecar.

mod demo;
mod health;
mod serve;

use std::process::ExitCode;

use crate::config::Flags;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the sidecar. Logs go to stderr, and one audit line for each call to stdout
    #[command(after_help = "Example:\n  valetkey serve --config mcp.json --agents claude,codex")]
    Serve(Box<Flags>),
    /// Run the sidecar in front of a built-in sample server
    #[command(after_help = "Example:\n  valetkey demo")]
    Demo,
    /// Exit with 0 if the sidecar on this machine is ready, and otherwise say why not
    #[command(after_help = "Example:\n  valetkey health")]
    Health(health::Arguments),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(flags) => serve::run(*flags).await,
            Self::Demo => demo::run().await,
            Self::Health(arguments) => health::run(arguments).await,
        }
    }
}
