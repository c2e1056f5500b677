//! `valetkey list` and `valetkey inspect`.

use std::collections::BTreeMap;

use anstyle::Style;
use serde::Serialize;

use super::load_and_warn;
use crate::cli::output::{self, BAD, BOLD, DIM, GOOD, PLAIN, TextTable, WARNING, paint};
use crate::config::edit;
use crate::config::{Config, EntryState, Flags, Program, Scope, ServerEntry, Settings, Transport};
use crate::credentials::{self, SignInStatus, Store};

/// `inspect` shows the whole address.
const MAX_ADDRESS_WIDTH: usize = 48;

/// The arguments of `valetkey list` and `valetkey inspect`.
#[derive(clap::Args)]
pub struct ListArguments {
    /// Only the server and the API of this name
    name: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What `list` shows of a server.
#[derive(Serialize)]
struct ServerSummary {
    name: String,
    state: &'static str,
    sign_in: Option<String>,
    scope: Scope,
    program: Program,
    transport: Option<&'static str>,
    address: Option<String>,
    file: Option<String>,
    /// Why it cannot be used as it stands.
    problem: Option<String>,
    #[serde(flatten)]
    details: Option<ServerDetails>,
}

/// What `inspect` adds.
#[derive(Serialize)]
struct ServerDetails {
    origin: String,
    reads: Vec<String>,
    /// An API's routes, by operation.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    operations: BTreeMap<String, Vec<String>>,
    shadows: Vec<ShadowedEntry>,
    agents: BTreeMap<String, AgentAccess>,
}

#[derive(Serialize)]
struct ShadowedEntry {
    origin: String,
    program: Program,
}

#[derive(Serialize)]
struct AgentAccess {
    allowed: bool,
    rule: String,
}

pub async fn list(arguments: ListArguments) -> anyhow::Result<()> {
    let mut settings = Settings::load(Flags::default())?;
    let rows = rows(&mut settings, &arguments, false).await?;
    if arguments.json {
        return Ok(output::print_json(&rows)?);
    }
    let mut table = TextTable::new(["NAME", "STATE", "SIGN-IN", "SCOPE", "ADDRESS", "FILE"]);
    for row in &rows {
        let or_dash = |text: &Option<String>| text.clone().unwrap_or_else(|| "-".to_owned());
        table.row([
            (PLAIN, row.name.clone()),
            row.state(),
            (PLAIN, or_dash(&row.sign_in)),
            (PLAIN, row.scope()),
            (PLAIN, output::shorten(&or_dash(&row.address), MAX_ADDRESS_WIDTH)),
            (DIM, or_dash(&row.file)),
        ]);
    }
    output::print(table)?;
    if let Some(path) =
        edit::user_file(&settings).ok().filter(|it| !it.exists() && !settings.config_given())
    {
        let path = path.display();
        output::say(format_args!(
            "Your own servers and rules go in {path}. `valetkey add` creates it."
        ));
    }
    for row in rows.iter().filter(|row| row.state == EntryState::Enabled.as_str()) {
        row.problem.iter().for_each(|it| output::warn(format_args!("{}: {it}", row.name)));
    }
    Ok(())
}

pub async fn inspect(arguments: ListArguments) -> anyhow::Result<()> {
    let rows = rows(&mut Settings::load(Flags::default())?, &arguments, true).await?;
    if arguments.json {
        return Ok(output::print_json(&rows)?);
    }
    Ok(output::print(rows.iter().map(ServerSummary::paragraph).collect::<Vec<_>>().join("\n\n"))?)
}

async fn rows(
    settings: &mut Settings,
    arguments: &ListArguments,
    with_details: bool,
) -> anyhow::Result<Vec<ServerSummary>> {
    let store = Store::open_into(settings).await?;
    let config = load_and_warn(settings)?;
    let id = arguments.name.as_ref().map(|name| config.resolve(name)).transpose()?;

    let mut rows = Vec::new();
    let is_wanted = |it: &&ServerEntry| {
        id.is_none_or(|id| id == it.id()) || arguments.name.as_ref() == Some(&it.name)
    };
    let mut listings: Vec<_> = config.entries().filter(is_wanted).collect();
    listings.sort_by_key(|it| (it.state == EntryState::Suggested, !it.is_defined()));
    for listing in listings {
        let server = listing.server.as_deref();
        let problem = problem(listing);
        let status =
            match server.filter(|_| listing.state == EntryState::Enabled && problem.is_none()) {
                Some(server) => credentials::status(server, &store).await,
                None => Ok(SignInStatus::NotUsed),
            };
        let sign_in = status.as_ref().ok().filter(|it| !matches!(it, SignInStatus::NotUsed));
        rows.push(ServerSummary {
            name: listing.id().to_owned(),
            state: listing.state.as_str(),
            sign_in: sign_in.map(SignInStatus::to_string),
            scope: listing.source.scope,
            program: listing.source.program,
            transport: server.map(|server| match &server.transport {
                _ if listing.operations.is_some() => "api",
                Transport::Remote(remote) if remote.sse => "sse",
                Transport::Remote(_) => "http",
                Transport::Local(_) => "stdio",
            }),
            address: server.map(|server| server.address()),
            file: (listing.state != EntryState::Suggested).then(|| listing.source.label.clone()),
            problem: problem.or(status.err().map(|error| error.to_string())),
            details: with_details.then(|| details(listing, &config)),
        });
    }
    store.shutdown().await;
    Ok(rows)
}

/// Only the templates of a server in use may be expanded.
fn problem(listing: &ServerEntry) -> Option<String> {
    match &listing.state {
        EntryState::Refused(cause) => Some(cause.clone()),
        EntryState::Enabled => {
            listing.server.as_ref()?.check_values().err().map(|why| why.to_string())
        }
        _ => None,
    }
}

fn details(listing: &ServerEntry, config: &Config) -> ServerDetails {
    let shadow = |it: &ServerEntry| ShadowedEntry {
        origin: it.origin.to_string(),
        program: it.source.program,
    };
    let access = |agent: &str| {
        let verdict = match listing.operations {
            Some(_) => config.policy.api_switch(agent, &listing.name),
            None => config.policy.server_access(agent, &listing.name),
        };
        (
            agent.to_owned(),
            AgentAccess { allowed: verdict.allows(), rule: verdict.rule.to_string() },
        )
    };
    let agents = config.agent_names().into_iter().filter(|_| listing.is_defined());
    let mut operations = BTreeMap::<_, Vec<_>>::new();
    for route in listing.operations.iter().flat_map(|it| &it.routes) {
        operations.entry(route.operation.to_string()).or_default().push(route.text.clone());
    }
    ServerDetails {
        operations,
        origin: listing.origin.to_string(),
        reads: listing.server.iter().flat_map(|server| server.references()).collect(),
        shadows: listing.shadows.iter().map(shadow).collect(),
        agents: agents.map(access).collect(),
    }
}

impl ServerSummary {
    fn state(&self) -> (Style, String) {
        match self.state {
            "enabled" if self.problem.is_none() => (GOOD, self.state.to_owned()),
            "enabled" => (BAD, "(unavailable)".to_owned()),
            "refused" | "untrusted" => (WARNING, format!("({})", self.state)),
            state => (DIM, format!("({state})")),
        }
    }

    fn scope(&self) -> String {
        match self.scope {
            Scope::Project => "(project)".to_owned(),
            Scope::Suggested => "-".to_owned(),
            scope => scope.to_string(),
        }
    }

    fn paragraph(&self) -> String {
        let mut table = TextTable::default();
        let mut line = |label: &str, style, text: &str| {
            if !text.is_empty() {
                table.row([(PLAIN, ""), (DIM, label), (style, text)]);
            }
        };
        if let (Some(transport), Some(address)) = (self.transport, &self.address) {
            line(transport, PLAIN, address);
        }
        line("sign-in", PLAIN, self.sign_in.as_deref().unwrap_or_default());
        line("problem", BAD, self.problem.as_deref().unwrap_or_default());
        if let Some(ServerDetails { origin, reads, operations, shadows, agents }) = &self.details {
            line("reads", PLAIN, &reads.join(", "));
            for (operation, routes) in operations {
                line("operation", PLAIN, &format!("{operation}: {}", routes.join(", ")));
            }
            line("from", PLAIN, origin);
            for ShadowedEntry { origin, program } in shadows {
                line("shadows", PLAIN, &format!("{origin} [{program}]"));
            }
            let mut groups = BTreeMap::<_, Vec<&str>>::new();
            for (agent, access) in agents {
                groups.entry((!access.allowed).then_some(&access.rule)).or_default().push(agent);
            }
            for (rule, agents) in groups {
                let agents = agents.join(", ");
                match rule {
                    None => line("on for", PLAIN, &agents),
                    Some(rule) => line("off for", PLAIN, &format!("{agents}, by {rule}")),
                }
            }
        }
        let (style, state) = self.state();
        let scope = if self.scope == Scope::Project { " (project)" } else { "" };
        let (name, state) = (paint(BOLD, &self.name), paint(style, state));
        format!("{name} [{}]{scope} {state}\n{table}", self.program)
    }
}
