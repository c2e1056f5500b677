//! The command line. Each command reads its arguments, calls the library and prints.

mod agent;
mod approvals;
mod log;
mod output;
mod servers;
mod sidecar;
mod sign_in;
mod ui;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::{io, thread};

use clap::{Parser, Subcommand};
use tokio::runtime::Builder;

use self::agent::{call, check, doctor, lock, relay, rule, run, stdio};
use self::servers::{add, import, list, remove, switch, trust};
use self::sidecar::{connect, demo, health, key, serve, validate};
use crate::config::{self, Flags};
use crate::process::watchdog;

/// A sidecar on a 64-core node has no use for 64 threads and their memory.
const MAX_THREADS: usize = 4;

/// Lets a coding agent use your accounts without holding your credentials.
#[derive(Parser)]
#[command(name = "valetkey", version)]
#[command(after_help = "Examples:
  valetkey demo             # see it work, with no set-up
  valetkey doctor           # check the servers that your agents already have
  valetkey run -- claude    # start an agent with them")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the sidecar. Logs go to stderr, and one audit line for each call to stdout
    #[command(after_help = "Example:\n  valetkey serve --config mcp.json --agents claude,codex")]
    Serve(Box<Flags>),
    /// Exit with 0 if the configuration is fit to serve, and otherwise say why not
    #[command(after_help = "Example:\n  VALETKEY_CONFIG=mcp.json valetkey validate")]
    Validate(validate::ValidateArguments),
    /// Stand in for a valetkey in another pod, which knows this pod by its token
    #[command(after_help = "Example:\n  valetkey connect 10.96.0.7:8253 --token-file /run/token")]
    Connect(connect::ConnectArguments),
    /// Run the sidecar in front of a built-in sample server
    #[command(after_help = "Example:\n  valetkey demo")]
    Demo,
    /// Exit with 0 if the sidecar on this machine is ready, and otherwise say why not
    #[command(after_help = "Example:\n  valetkey health")]
    Health(health::HealthArguments),
    /// In an agent's container, prove that valetkey is its only way out and that it has no credential
    #[command(after_help = "Examples:
  valetkey check
  valetkey check --canary admin --canary dns --wait 60 -- claude -p 'Fix the build'")]
    Check(check::CheckArguments),
    /// Replace an agent's key in the running sidecar
    #[command(subcommand, after_help = "Example:\n  valetkey key rotate claude")]
    Key(key::KeyCommand),
    /// Run an agent with your servers and none of their credentials
    #[command(after_help = "Examples:
  valetkey run -- claude
  valetkey run --agent librarian -- opencode
  valetkey run --approve -- codex exec 'Fix the newest Sentry issue'")]
    Run(run::RunArguments),
    /// Serve MCP on stdin and stdout, for a program that `run` cannot start
    #[command(after_help = "Examples:\n  valetkey stdio\n  valetkey stdio github --agent claude")]
    Stdio(stdio::StdioArguments),
    /// In a container that has no network, run an agent that reaches valetkey through its socket
    #[command(after_help = "Example:\n  valetkey relay /run/valetkey/claude/socket -- claude")]
    Relay(relay::RelayArguments),
    /// Show the last run's calls, with the rule behind each refusal
    #[command(after_help = "Examples:
  valetkey log --denied
  valetkey log --rules
  kubectl logs -f POD -c valetkey | valetkey log --follow -")]
    Log(log::LogArguments),
    /// List the calls that wait for a person. This needs VALETKEY_ADMIN_KEY
    #[command(after_help = "Examples:
  valetkey approvals
  kubectl exec POD -c valetkey -- valetkey approvals --json")]
    Approvals(approvals::ListArguments),
    /// Let a waiting call run, once
    #[command(after_help = "Example:\n  valetkey approve 3f9c0a7e51b2")]
    Approve(approvals::ApproveArguments),
    /// Refuse a waiting call, and tell the model why
    #[command(
        after_help = "Example:\n  valetkey reject 3f9c0a7e51b2 --reason 'Open a pull request'"
    )]
    Reject(approvals::RejectArguments),
    /// Turn tools on, and show which that changes
    #[command(after_help = "Example:\n  valetkey allow 'github_get_*' --agent codex")]
    Allow(rule::RuleArguments),
    /// Turn tools off, and show which that changes
    #[command(after_help = "Example:\n  valetkey deny '*delete*'")]
    Deny(rule::RuleArguments),
    /// Call one tool, under the same rules as an agent
    #[command(after_help = r#"Example:
  valetkey call sentry_find_projects '{"organizationSlug": "acme"}' --agent claude"#)]
    Call(call::CallArguments),
    /// Check each server step by step, and say how to fix what fails
    #[command(visible_alias = "debug")]
    #[command(after_help = "Examples:\n  valetkey doctor\n  valetkey doctor sentry --agent claude")]
    Doctor(doctor::DoctorArguments),
    /// Pin each server's tool definitions and instructions in mcp.lock
    ///
    /// While that file exists, a tool that is new or has changed is held back until it is locked again.
    #[command(
        after_help = "Examples:\n  valetkey lock && git add mcp.lock\n  valetkey lock --check"
    )]
    Lock(lock::LockArguments),
    /// Open the Connectors page for your own configuration
    #[command(after_help = "Example:\n  valetkey ui")]
    Ui(ui::UiArguments),
    /// Sign in to a server. A running sidecar that shares the store picks the sign-in up
    #[command(after_help = "Examples:
  valetkey auth sentry
  kubectl exec -it POD -c valetkey -- valetkey auth sentry --no-browser")]
    Auth(sign_in::AuthArguments),
    /// Revoke a server's tokens and delete them
    #[command(after_help = "Example:\n  valetkey logout sentry")]
    Logout {
        /// The name of a server or an API, or api.NAME where both have it
        name: String,
    },
    /// Add a server by its URL or the command that starts it, or an HTTP API
    #[command(after_help = add::EXAMPLES)]
    Add(Box<add::AddArguments>),
    /// Copy other programs' servers into mcp.json, and move their credentials out of those files
    #[command(
        after_help = "Examples:\n  valetkey import\n  valetkey import --rewrite\n  valetkey import --undo"
    )]
    Import(import::ImportArguments),
    /// List the servers and APIs, with their state and the file that defines each
    #[command(after_help = "Example:\n  valetkey list --json")]
    List(list::ListArguments),
    /// Show where each server comes from, what it shadows, and which agents get it
    #[command(after_help = "Example:\n  valetkey inspect sentry")]
    Inspect(list::ListArguments),
    /// Turn a server or an API on, for all agents or for one
    #[command(after_help = "Examples:
  valetkey enable sentry && valetkey auth sentry
  valetkey enable anthropic    # takes the key from ANTHROPIC_API_KEY")]
    Enable(switch::SwitchArguments),
    /// Turn a server or an API off, for all agents or for one
    #[command(after_help = "Example:\n  valetkey disable sentry --agent codex")]
    Disable(switch::SwitchArguments),
    /// Sign out of a server or an API, and forget it
    #[command(after_help = "Example:\n  valetkey remove acme --scope project")]
    Remove(remove::RemoveArguments),
    /// Let this project's files count, until their content changes
    #[command(
        after_help = "Example:\n  valetkey inspect    # see what they would run\n  valetkey trust"
    )]
    Trust,
    /// Print the JSON Schema of mcp.json, for an editor
    #[command(after_help = "Example:\n  valetkey schema > ~/.config/valetkey/mcp.schema.json")]
    Schema,
    /// Print the completions for a shell
    #[command(after_help = "Example:\n  source <(valetkey completions bash)")]
    Completions {
        /// The shell [default: from SHELL]
        shell: Option<clap_complete::Shell>,
    },
}

/// Runs the command that the process was started with.
pub fn main() -> io::Result<ExitCode> {
    watchdog::run_if_requested()?;
    crate::allocator::configure();
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_THREADS);
    // One thread needs no scheduler that steals work, and is faster without.
    let mut builder =
        if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(threads).enable_all().build()?;
    let code = runtime.block_on(Cli::parse().command.run()).unwrap_or_else(|error| {
        eprintln!("valetkey: {error:#}");
        ExitCode::FAILURE
    });
    // A thread that reads the terminal or looks up a name cannot be stopped, and need not be waited for.
    runtime.shutdown_background();
    Ok(code)
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        let success = |()| ExitCode::SUCCESS;
        match self {
            Self::Serve(flags) => serve::run(*flags).await,
            Self::Validate(arguments) => validate::run(&arguments).map(success),
            Self::Connect(arguments) => connect::run(arguments).await.map(success),
            Self::Demo => demo::run().await,
            Self::Health(arguments) => health::run(arguments).await,
            Self::Check(arguments) => check::run(arguments).await,
            Self::Key(command) => key::run(command).await.map(success),
            Self::Run(arguments) => run::run(arguments).await,
            Self::Stdio(arguments) => stdio::run(arguments).await,
            Self::Relay(arguments) => relay::run(arguments).await,
            Self::Log(arguments) => log::run(&arguments).map(success),
            Self::Approvals(arguments) => approvals::list(arguments).await.map(success),
            Self::Approve(arguments) => approvals::approve(arguments).await.map(success),
            Self::Reject(arguments) => approvals::reject(arguments).await.map(success),
            Self::Allow(arguments) => rule::run(arguments, true).await,
            Self::Deny(arguments) => rule::run(arguments, false).await,
            Self::Call(arguments) => call::run(arguments).await,
            Self::Doctor(arguments) => doctor::run(arguments).await,
            Self::Lock(arguments) => lock::run(arguments).await,
            Self::Ui(arguments) => ui::run(arguments).await,
            Self::Auth(arguments) => sign_in::auth(arguments).await.map(success),
            Self::Logout { name } => sign_in::logout(&name).await.map(success),
            Self::Add(arguments) => add::run(*arguments).map(success),
            Self::Import(arguments) => import::run(&arguments).map(success),
            Self::List(arguments) => list::list(arguments).await.map(success),
            Self::Inspect(arguments) => list::inspect(arguments).await.map(success),
            Self::Enable(arguments) => switch::enable(&arguments).map(success),
            Self::Disable(arguments) => switch::disable(&arguments).map(success),
            Self::Remove(arguments) => remove::run(&arguments).await.map(success),
            Self::Trust => trust::run().map(success),
            Self::Schema => Ok(output::print_json(&config::schema()).map(success)?),
            Self::Completions { shell } => servers::completions(shell).map(success),
        }
    }
}
