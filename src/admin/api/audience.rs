//! Whom a request is about: the agent in `?agent=`, or else every agent.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use http::StatusCode;
use http::request::Parts;
use serde::Deserialize;

use super::Api;
use crate::admin::editor::Target;
use crate::admin::error::{Error, Result};
use crate::config::Config;

/// No rule can name this agent, because no name has a space.
const ANYONE: &str = "any agent";

pub struct Audience {
    chosen: Option<String>,
    /// Every agent that can connect.
    pub all: BTreeSet<String>,
}

/// A mistyped parameter would otherwise make a change for every agent.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Choice {
    agent: Option<String>,
}

impl Audience {
    pub fn agent(&self) -> Option<&str> {
        self.chosen.as_deref()
    }

    /// The agents, chosen or not, that may use `server`.
    pub fn users(&self, config: &Config, server: &str) -> impl Iterator<Item = &str> {
        let may_use = move |agent: &&str| config.policy.server_access(agent, server).allows();
        self.all.iter().map(String::as_str).filter(may_use)
    }

    /// The agent through whose eyes to show `server`. A server that is only for some agents is still
    /// on where every agent is shown.
    pub fn viewer(&self, config: &Config, server: &str) -> &str {
        let is_for_some = !config.policy.server_access(ANYONE, server).allows();
        let one_of_them = self.users(config, server).next().filter(|_| is_for_some);
        self.agent().or(one_of_them).unwrap_or(ANYONE)
    }
}

impl FromRequestParts<Arc<Api>> for Audience {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let Query(Choice { agent }) = Query::try_from_uri(&parts.uri).map_err(Error::invalid)?;
        let config = api.sidecar.config();
        let all: BTreeSet<String> = match api.editor.target {
            Target::File(_) => config.agent_names().into_iter().map(str::to_owned).collect(),
            Target::Store => {
                let by_token = config.agents.iter().filter(|(_, agent)| agent.identity.is_some());
                let by_key = &api.sidecar.settings().agents;
                by_token.map(|(name, _)| name).chain(by_key).cloned().collect()
            }
        };
        if let Some(unknown) = agent.as_ref().filter(|agent| !all.contains(*agent)) {
            let known = Vec::from_iter(all).join(", ");
            let message = format!("there is no agent `{unknown}`; choose one of {known}");
            return Err(Error::new(StatusCode::NOT_FOUND, message));
        }
        Ok(Self { chosen: agent, all })
    }
}
