//! What a diagnosis found. Every text in it is redacted.

use std::fmt::Display;

use serde::Serialize;

use crate::config::Server;
use crate::policy::Verdict;
use crate::secret::redact_text;

#[derive(Debug, Serialize)]
pub struct Report {
    pub server: String,
    /// Its address or command, and where that is written.
    pub definition: String,
    /// That of the worst step.
    pub status: Status,
    pub steps: Vec<Step>,
    pub tools: Vec<Tool>,
    /// Tells a server that has no tools from one that could not be asked.
    #[serde(skip)]
    pub(super) has_listed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Skipped,
    Ok,
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Tool {
    /// The server's own name for it.
    pub name: String,
    pub on: bool,
    pub asks: bool,
    pub rule: String,
}

impl Report {
    pub(super) fn new(name: &str, server: Option<&Server>) -> Self {
        let definition = server.map(|server| format!("{} ({})", server.address(), server.origin));
        Self {
            server: redacted(name),
            definition: redacted(definition.unwrap_or_default()),
            status: Status::Skipped,
            steps: Vec::new(),
            tools: Vec::new(),
            has_listed: false,
        }
    }

    pub(super) fn add(&mut self, step: Step) {
        self.status = self.status.max(step.status);
        self.steps.push(step);
    }

    pub(super) fn list(&mut self, tools: Vec<Tool>, agent: &str) {
        let on = tools.iter().filter(|tool| tool.on).count();
        self.add(Step::ok("tools", format_args!("{on} of {} on for {agent}", tools.len())));
        self.tools = tools;
        self.has_listed = true;
    }
}

impl Step {
    pub(super) fn ok(name: &'static str, detail: impl Display) -> Self {
        Self { name, status: Status::Ok, detail: redacted(detail), fix: None }
    }

    pub(super) fn skipped(name: &'static str, detail: impl Display) -> Self {
        Self { status: Status::Skipped, ..Self::ok(name, detail) }
    }

    pub(super) fn warning(name: &'static str, detail: impl Display) -> Self {
        Self { status: Status::Warning, ..Self::ok(name, detail) }
    }

    pub(super) fn failed(name: &'static str, detail: impl Display) -> Self {
        Self { status: Status::Failed, ..Self::ok(name, detail) }
    }

    pub(super) fn fix(self, fix: impl Display) -> Self {
        Self { fix: Some(redacted(fix)), ..self }
    }
}

impl Tool {
    pub(super) fn new(name: &str, verdict: &Verdict) -> Self {
        let rule = redacted(&verdict.rule);
        Self { name: redacted(name), on: verdict.allows(), asks: verdict.asks(), rule }
    }
}

fn redacted(text: impl Display) -> String {
    redact_text(&text.to_string()).into_owned()
}
