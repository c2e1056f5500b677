//! valetkey as a server in an agent's settings, before any program's dialect.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::{Offer, Plan};

/// How long an agent waits for a call. Its own default, as low as a minute, would cut short calls
/// that the server's `timeout` in valetkey allows.
pub const PATIENCE: Duration = Duration::from_secs(60 * 60);

pub struct Entry {
    pub name: String,
    pub url: String,
    /// It is known to answer.
    pub up: bool,
}

impl Entry {
    pub fn merged(base: &str) -> Self {
        let url = format!("{}/mcp", base.trim_end_matches('/'));
        Self { name: "valetkey".into(), url, up: true }
    }

    pub fn of_server(base: &str, server: &str) -> Self {
        Self { name: server.into(), url: format!("{}/{server}", Self::merged(base).url), up: true }
    }
}

impl Offer<'_> {
    pub(super) fn separate_entries(&self) -> Vec<Entry> {
        let entry = |server| Entry {
            up: !self.down.contains(server),
            ..Entry::of_server(self.url, server)
        };
        self.servers.iter().map(entry).collect()
    }

    /// One entry for all servers, unless the user asked otherwise or the program's own rules name a
    /// server. Under merged names such a rule would match nothing, and a denied tool would be on.
    pub(super) fn entries(&self, plan: &mut Plan, has_rule: impl Fn(&str) -> bool) -> Vec<Entry> {
        if !self.per_server {
            let Some(server) = self.servers.iter().find(|server| has_rule(server)) else {
                return vec![Entry::merged(self.url)];
            };
            plan.notes.push(format!(
                "the agent has rules of its own for {server}, so each server keeps its name \
                 (--per-server)"
            ));
        }
        self.separate_entries()
    }
}

/// Gives another name to each entry whose own the program has in use and cannot be made to give up.
pub fn rename_taken(entries: &mut [Entry], plan: &mut Plan, taken: impl Fn(&str) -> bool) {
    for entry in entries.iter_mut().filter(|entry| taken(&entry.name)) {
        let name = format!("{}-proxied", entry.name);
        plan.notes.push(format!(
            "{} appears as {name}, because an entry in the agent's own settings holds that name",
            entry.name
        ));
        entry.name = name;
    }
}

/// The object of servers by name that every program has in some form.
pub fn by_name(entries: &[Entry], describe: impl Fn(&Entry) -> Value) -> Map<String, Value> {
    entries.iter().map(|entry| (entry.name.clone(), describe(entry))).collect()
}

/// `key` is the key itself, or the program's way of naming a variable.
pub fn headers(key: &str) -> Value {
    json!({ "Authorization": format!("Bearer {key}") })
}
