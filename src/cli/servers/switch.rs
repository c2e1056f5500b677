//! `valetkey enable` and `valetkey disable`.

use anyhow::bail;

use super::{load_and_warn, settings_for_editing};
use crate::cli::output;
use crate::config::edit::{self, Edit};
use crate::config::{Config, Settings, State, Suggestion};

#[derive(clap::Args)]
pub struct Arguments {
    /// The server's name
    name: String,
    /// Only for this agent
    #[arg(long)]
    agent: Option<String>,
}

pub fn enable(arguments: &Arguments) -> anyhow::Result<()> {
    let (name, agent) = (&arguments.name, arguments.agent.as_deref());
    let settings = settings_for_editing()?;
    let before = arguments.load(&settings)?;
    let state = &before.listing(name)?.state;
    clear_in_project(&settings, name)?;
    if matches!(state, State::Untrusted | State::Refused(_)) {
        before.server(name)?;
    }

    let edit = Edit::open(&settings, &edit::user_file(&settings)?)?;
    edit.document.enable(name, agent, &before)?;
    let after = edit.preview()?;
    let verdict = after.policy.server_access(agent.unwrap_or("default"), name);
    if !after.servers.contains_key(name) || (agent.is_some() && !verdict.allows()) {
        if let State::Refused(cause) = &after.listing(name)?.state {
            bail!("{name} cannot be used: {cause}");
        }
        bail!("{name} is kept off by `{}`; change that rule where it stands", verdict.rule);
    }
    edit.save()?;

    output::print(format_args!("Enabled {name}{}", arguments.audience()))?;
    if agent.is_none() && !verdict.allows() {
        output::say(format_args!("The rule `{}` still keeps it from some agents.", verdict.rule));
    }
    if *state == State::Suggested && Suggestion::named(name).is_some_and(|it| it.needs_sign_in) {
        output::say(format_args!("Sign in with `valetkey auth {name}`."));
    }
    Ok(())
}

/// A file that cannot be opened has been reported by now, and turns nothing off.
fn clear_in_project(settings: &Settings, name: &str) -> anyhow::Result<()> {
    let nearest = edit::project_files(settings).into_iter().next();
    if let Some(Ok(project)) = nearest.map(|path| Edit::open(settings, &path)) {
        project.document.clear_enabled(name);
        project.save()?;
    }
    Ok(())
}

pub fn disable(arguments: &Arguments) -> anyhow::Result<()> {
    let settings = settings_for_editing()?;
    let config = arguments.load(&settings)?;
    let edit = Edit::open(&settings, &edit::user_file(&settings)?)?;
    edit.document.disable(&arguments.name, arguments.agent.as_deref(), &config)?;
    edit.save()?;
    Ok(output::print(format_args!("Disabled {}{}", arguments.name, arguments.audience()))?)
}

impl Arguments {
    fn load(&self, settings: &Settings) -> anyhow::Result<Config> {
        let config = load_and_warn(settings)?;
        self.agent.iter().try_for_each(|agent| config.check_agent(agent))?;
        Ok(config)
    }

    fn audience(&self) -> String {
        self.agent.as_ref().map(|agent| format!(" for {agent}")).unwrap_or_default()
    }
}
