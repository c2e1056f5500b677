//! A row for each server, and the steps that explain one that fails.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::response::Response;
use futures_util::future::join_all;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::audience::Audience;
use super::{Api, listing, redacted, tools};
use crate::admin::editor::Target;
use crate::admin::error::Result;
use crate::app::diagnosis;
use crate::config::{self, Config, Listing, Server, Suggestion};
use crate::{credentials, upstream};

/// The page asks every second, so a slow server's count can come with a later answer.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    address: String,
    origin: &'a str,
    removable: bool,
    /// The agents that may use it.
    agents: Vec<&'a str>,
    #[serde(flatten)]
    condition: Condition,
    transport: Option<&'static str>,
    sign_in: Option<SignIn>,
    tools: Option<Count>,
}

#[derive(Serialize)]
#[serde(tag = "state", content = "reason", rename_all = "snake_case")]
enum Condition {
    Connected,
    Connecting,
    NeedsSignIn,
    Failing(String),
    Off(String),
}

#[derive(Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum SignIn {
    Automatic,
    SignedOut,
    Expired,
    SignedIn { until: Option<Timestamp>, renews: bool },
}

#[derive(Serialize)]
struct Count {
    on: usize,
    total: usize,
}

pub async fn show(State(api): State<Arc<Api>>, audience: Audience) -> Result<Response> {
    let config = api.sidecar.config();
    // An untrusted entry may bear the name of a server in use, or of a suggested one.
    let is_first =
        |it: &&Listing| config.listing(&it.name).is_ok_and(|first| std::ptr::eq(first, *it));
    let listings = config.inventory.iter().filter(is_first);
    let (suggested, servers): (Vec<_>, Vec<_>) =
        listings.partition(|listing| listing.state == config::State::Suggested);

    let rows = join_all(servers.into_iter().map(|it| row(&api, &config, &audience, it))).await;
    let suggested = suggested.into_iter().filter_map(|listing| Suggestion::named(&listing.name));
    let describe =
        |it: Suggestion| json!({"name": it.name, "url": it.url, "description": it.description});
    let file = match &api.editor.target {
        Target::File(path) => Some(path.display().to_string()),
        Target::Store => None,
    };
    redacted(&json!({
        "agents": audience.all,
        "file": file,
        "servers": rows,
        "suggested": suggested.map(describe).collect::<Vec<_>>(),
        "warnings": config.warnings,
    }))
}

pub async fn diagnose(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    audience: Audience,
) -> Result<Response> {
    let config = api.sidecar.config();
    listing(&config, &name)?;
    redacted(&diagnosis::diagnose(&api.sidecar, &name, audience.viewer(&config, &name)).await)
}

async fn row<'a>(
    api: &Api,
    config: &Config,
    audience: &'a Audience,
    listing: &'a Listing,
) -> Row<'a> {
    let name = listing.name.as_str();
    let viewer = audience.viewer(config, name);
    let (condition, tools) = match why_off(config, listing, viewer) {
        Some(reason) => (Condition::Off(reason), None),
        None => examine(api, config, name, viewer).await,
    };
    // Nothing of an untrusted entry may be expanded.
    let sign_in = match listing.server.as_deref().filter(|_| listing.is_defined()) {
        Some(server) => sign_in(api, server).await,
        None => None,
    };
    Row {
        name,
        address: listing.server.as_deref().map(Server::address).unwrap_or_default(),
        origin: &listing.source.label,
        removable: api.editor.definition(listing).is_some(),
        agents: audience.users(config, name).collect(),
        condition,
        transport: api.sidecar.status(name).and_then(|it| it.contact).map(|it| it.transport),
        sign_in,
        tools,
    }
}

/// Why `agent` cannot use the server at all.
pub fn why_off(config: &Config, listing: &Listing, agent: &str) -> Option<String> {
    if matches!(listing.state, config::State::Untrusted | config::State::Refused(_)) {
        return config.server(&listing.name).err().map(|why| why.to_string());
    }
    let verdict = config.policy.server_access(agent, &listing.name);
    (!verdict.allows()).then(|| format!("turned off by {}", verdict.rule))
}

async fn examine(
    api: &Api,
    config: &Config,
    name: &str,
    agent: &str,
) -> (Condition, Option<Count>) {
    match api.sidecar.status(name).unwrap_or_default().state {
        upstream::State::Starting => (Condition::Connecting, None),
        upstream::State::Down { needs_sign_in: true, .. } => (Condition::NeedsSignIn, None),
        upstream::State::Down { cause, .. } => (Condition::Failing(cause), None),
        upstream::State::Up => match tools::listed(api, name, tools::RECENT, PATIENCE).await {
            Some(Ok(tools)) => {
                let verdicts = tools.iter().map(|it| diagnosis::verdict(config, agent, name, it));
                let on = verdicts.filter(|verdict| verdict.allows()).count();
                (Condition::Connected, Some(Count { on, total: tools.len() }))
            }
            Some(Err(failure)) => (Condition::Failing(failure.to_string()), None),
            None => (Condition::Connected, None),
        },
    }
}

/// A store or a variable that cannot be read also fails the connection, which reports it.
async fn sign_in(api: &Api, server: &Server) -> Option<SignIn> {
    let status = credentials::status(server, api.sidecar.store());
    Some(match tokio::time::timeout(PATIENCE, status).await.ok()?.ok()? {
        credentials::Status::NotUsed => return None,
        credentials::Status::Automatic => SignIn::Automatic,
        credentials::Status::SignedOut => SignIn::SignedOut,
        credentials::Status::Expired => SignIn::Expired,
        credentials::Status::SignedIn { expires_at, renews } => {
            SignIn::SignedIn { until: expires_at.and_then(|end| end.try_into().ok()), renews }
        }
    })
}
