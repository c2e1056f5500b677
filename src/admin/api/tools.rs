//! A server's tools, and what the saved or the typed rules do to each.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::response::Response;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::audience::Audience;
use super::{Api, Body, listing, redacted};
use crate::admin::error::Result;
use crate::admin::rules::{self, Lines, Section};
use crate::app::diagnosis::verdict;
use crate::config::Config;
use crate::mcp::{Entry, Era, Failure, code};
use crate::policy::{Access, Verdict};
use crate::upstream;

/// A list of this age is not read again, unless the server has said that it changed.
pub const RECENT: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Typed {
    rules: String,
}

#[derive(Serialize)]
struct Tool<'a> {
    #[serde(skip)]
    entry: &'a Entry,
    name: &'a str,
    description: Cow<'a, str>,
    read_only: bool,
    access: &'static str,
    rule: Arc<str>,
}

pub async fn show(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    audience: Audience,
) -> Result<Response> {
    effect(&api, &name, &audience, None).await
}

pub async fn preview(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    audience: Audience,
    body: Body<Typed>,
) -> Result<Response> {
    effect(&api, &name, &audience, Some(rules::parse(&body?.rules)?)).await
}

pub async fn save(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    audience: Audience,
    body: Body<Typed>,
) -> Result<StatusCode> {
    let (lines, config) = (rules::parse(&body?.rules)?, api.sidecar.config());
    listing(&config, &name)?;
    let section = Section::new(&name, audience.agent(), &config);
    api.editor.save(|draft| section.write(draft.document, &lines)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// What the server lists before any rule, or `None` if it takes longer than `patience`.
pub async fn listed(
    api: &Api,
    server: &str,
    max_age: Duration,
    patience: Duration,
) -> Option<Result<Vec<Arc<Entry>>, Failure>> {
    let tools = api.sidecar.tools(server, Era::Modern, max_age);
    Some(match tokio::time::timeout(patience, tools).await.ok()? {
        Err(Failure::Invalid { code: code::METHOD_NOT_FOUND, .. }) => Ok(Vec::new()),
        tools => tools,
    })
}

async fn effect(
    api: &Api,
    name: &str,
    audience: &Audience,
    typed: Option<Lines>,
) -> Result<Response> {
    let current = api.sidecar.config();
    listing(&current, name)?;
    let section = Section::new(name, audience.agent(), &current);
    let (rules, config) = api.editor.preview(|draft| {
        typed.iter().try_for_each(|lines| section.write(draft.document, lines))?;
        Ok((section.read(draft.document), draft.config()?))
    })?;

    let (entries, problem) = match listed(api, name, RECENT, PATIENCE).await {
        Some(Ok(entries)) => (entries, None),
        Some(Err(Failure::Unknown { .. })) => (Vec::new(), Some(format!("{name} is off"))),
        Some(Err(_)) if needs_sign_in(api, name) => {
            (Vec::new(), Some(format!("sign in to {name} to see them")))
        }
        Some(Err(failure)) => (Vec::new(), Some(failure.to_string())),
        None => (Vec::new(), Some(format!("{name} has not sent its list yet"))),
    };
    let viewer = audience.viewer(&config, name);
    let decide = |it: &Entry| verdict(&config, viewer, name, it);
    let tools: Vec<_> = entries.iter().map(|entry| Tool::new(entry, decide(entry))).collect();
    let mut notes = Vec::new();
    if problem.is_none() {
        notes.extend(unmatched(&config, name, &tools));
        notes.extend(overruled(&rules::parse(&rules).unwrap_or_default(), &tools));
        notes.extend(exceptions(&config, name, audience, &tools));
    }
    redacted(&json!({"rules": rules, "tools": tools, "problem": problem, "notes": notes}))
}

/// The failure's own text would send the person to a terminal.
fn needs_sign_in(api: &Api, server: &str) -> bool {
    let state = api.sidecar.status(server).unwrap_or_default().state;
    matches!(state, upstream::State::Down { needs_sign_in: true, .. })
}

/// A mistyped "off" rule leaves its tool on.
fn unmatched(config: &Config, server: &str, tools: &[Tool]) -> Vec<String> {
    let names = tools.iter().map(|tool| tool.name.to_owned()).collect();
    let rules = config.policy.unmatched_patterns(&BTreeMap::from([(server.to_owned(), names)]));
    let prefix = format!(": {server}_");
    let patterns = rules.iter().filter_map(|rule| Some(rule.split_once(&prefix)?.1));
    patterns.map(|it| format!("no tool matches {}", it.strip_prefix('_').unwrap_or(it))).collect()
}

/// The tools that a line names and turns on, in vain.
fn overruled(lines: &Lines, tools: &[Tool]) -> Vec<String> {
    let is_overruled =
        |it: &&Tool| it.is_off() && lines.get(it.name).is_some_and(|it| *it != false);
    let note = |it: &Tool| format!("the tool {} stays off by the rule {}", it.name, it.rule);
    tools.iter().filter(is_overruled).map(note).collect()
}

/// An agent's own rules come before those for every agent.
fn exceptions(config: &Config, server: &str, audience: &Audience, tools: &[Tool]) -> Vec<String> {
    let exception = |agent| {
        let keeps = |it: &&Tool| verdict(config, agent, server, it.entry).allows();
        let kept = tools.iter().filter(|tool| tool.is_off()).find(keeps)?;
        Some(format!("the rules of {agent} itself leave {} on", kept.name))
    };
    let agents = audience.users(config, server).filter(|_| audience.agent().is_none());
    agents.filter_map(exception).collect()
}

impl<'a> Tool<'a> {
    fn new(entry: &'a Entry, verdict: Verdict) -> Self {
        let access = match verdict.access {
            Access::Off => "off",
            Access::On => "on",
            Access::Ask => "ask",
            Access::Limited(_) => "limited",
        };
        let description = entry.definition.get_str("description").unwrap_or_default();
        Self {
            entry,
            name: &entry.name,
            description,
            read_only: entry.read_only,
            access,
            rule: verdict.rule,
        }
    }

    fn is_off(&self) -> bool {
        self.access == "off"
    }
}
