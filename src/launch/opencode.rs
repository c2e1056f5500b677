//! OpenCode takes a document in a variable, and merges it key by key into those from its files.
//!
//! It always gets one entry for each server, because its permissions, its sub-agents' rules and the
//! lists of oh-my-opencode-slim all match `SERVER_TOOL`.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;

use super::entry::{self, Entry, PATIENCE};
use super::own_files::{self, OwnFiles};
use super::{KEY_VARIABLE, Offer, Plan};

const CONTENT_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";

pub fn settings(entries: &[Entry], key: &str) -> Value {
    let describe = |entry: &Entry| {
        json!({
            "type": "remote",
            "url": entry.url,
            "enabled": true,
            "oauth": false,
            "headers": entry::headers(key),
        })
    };
    json!({
        // OpenCode rewrites a file that lacks this.
        "$schema": "https://opencode.ai/config.json",
        "mcp": entry::by_name(entries, describe),
        // An entry's own `timeout` would also make start-up wait this long.
        "experimental": { "mcp_timeout": PATIENCE.as_millis() },
    })
}

pub fn plan(offer: &Offer, own: &mut OwnFiles) -> anyhow::Result<Plan> {
    let mut content = given_content()?;
    let folders = own_folders(own);
    let mut documents = own_settings(own, &folders);
    documents.push(content.clone());

    let entries = offer.separate_entries();
    let key = format!("{{env:{KEY_VARIABLE}}}");
    let mut ours = settings(&entries, &key);
    for (name, own) in own_servers(&documents) {
        match ours["mcp"].get_mut(name) {
            Some(server) => match_header_spelling(server, own),
            None => ours["mcp"][name] = json!({ "enabled": false }),
        }
    }
    if offer.approve {
        ours["permission"] = approvals(&entries, &documents).into();
    }
    if documents.iter().any(|own| own.pointer("/experimental/mcp_timeout").is_some()) {
        ours["experimental"] = json!({});
    }

    let mut plan = Plan::default();
    // OpenCode starts more slowly with any plugin at all.
    if has_plugins(&documents, &folders) {
        let file = write_plugin(offer.scratch).context("cannot write a plugin for OpenCode")?;
        let mut plugins = content["plugin"].as_array().cloned().unwrap_or_default();
        plugins.push(json!([file.path(), { "servers": settings(&entries, &key)["mcp"] }]));
        ours["plugin"] = plugins.into();
        plan.temporary = Some(Box::new(file));
    }
    merge(&mut content, ours);
    plan.variables.push((CONTENT_VARIABLE, content.to_string().into()));
    Ok(plan)
}

fn has_plugins(documents: &[Value], folders: &[PathBuf]) -> bool {
    ["plugin", "plugins"].iter().any(|name| {
        documents.iter().any(|document| document[name].get(0).is_some())
            || folders.iter().any(|folder| folder.join(name).is_dir())
    })
}

fn write_plugin(scratch: &Path) -> anyhow::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_suffix_in(".mjs", scratch)?;
    file.write_all(include_bytes!("opencode/plugin.mjs"))?;
    Ok(file)
}

/// What the user has put in the variable already.
fn given_content() -> anyhow::Result<Value> {
    let text = env::var(CONTENT_VARIABLE).unwrap_or_default();
    let given: Option<Map<_, _>> =
        jsonc_parser::parse_to_serde_value(&text, &Default::default())
            .with_context(|| format!("{CONTENT_VARIABLE} must hold a JSON object"))?;
    let mut given = Value::from(given.unwrap_or_default());
    // Its servers are served by valetkey or off, and their entries may hold credentials.
    given["mcp"] = json!({});
    // One word stands for a rule on every tool, which a merge would replace.
    if let Some(word) = given.get_mut("permission").filter(|permission| permission.is_string()) {
        *word = json!({ "*": word });
    }
    Ok(given)
}

/// The folders that hold settings and plugins. The user's comes first.
fn own_folders(own: &OwnFiles) -> Vec<PathBuf> {
    let user = own.folder("XDG_CONFIG_HOME", ".config").join("opencode");
    let mut folders = vec![user, own.home.join(".opencode")];
    folders.extend(own_files::path_from("OPENCODE_CONFIG_DIR"));
    folders.extend(own.in_project(&[".opencode"]));
    folders
}

fn own_settings(own: &mut OwnFiles, folders: &[PathBuf]) -> Vec<Value> {
    const NAMES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
    let mut paths = own.in_project(&NAMES);
    paths.extend(folders.iter().flat_map(|folder| NAMES.map(|name| folder.join(name))));
    paths.extend(folders.first().map(|user| user.join("config.json")));
    paths.extend(own_files::path_from("OPENCODE_CONFIG"));
    own.read(paths)
}

fn own_servers(documents: &[Value]) -> impl Iterator<Item = (&String, &Value)> {
    let is_server = |(name, entry): &(&String, &Value)| {
        !["servers", "timeout"].contains(&name.as_str()) || entry["type"].is_string()
    };
    let nested = own_files::members(documents, "/mcp/servers").filter(|(_, own)| own.is_object());
    own_files::members(documents, "/mcp").filter(is_server).chain(nested)
}

/// The user's `authorization` would survive the merge beside `Authorization`, and be sent joined to it.
fn match_header_spelling(server: &mut Value, own: &Value) {
    let mut names = own["headers"].as_object().into_iter().flat_map(Map::keys);
    if let Some(name) = names.find(|name| name.eq_ignore_ascii_case("authorization")) {
        let value = server["headers"].as_object().and_then(|ours| ours.values().next()).cloned();
        server["headers"] = json!({ name: value });
    }
}

/// The last rule that matches wins, and these come last. So a server that one of the user's rules
/// may deny a tool of gets none.
fn approvals(entries: &[Entry], documents: &[Value]) -> Map<String, Value> {
    let rules = ["/permission", "/tools"].map(|at| own_files::members(documents, at));
    let denials = rules.into_iter().flatten().filter(|(_, rule)| {
        *rule == false || *rule == "deny" || rule.get("*").is_some_and(|any| any == "deny")
    });
    let mut denied: Vec<&str> = denials.map(|(pattern, _)| pattern.as_str()).collect();
    if documents.iter().any(|document| document["permission"] == "deny") {
        denied.push("*");
    }
    let may_match = |pattern: &str, prefix: &str| match pattern.split_once(['*', '?']) {
        Some((start, _)) => start.starts_with(prefix) || prefix.starts_with(start),
        None => pattern.starts_with(prefix),
    };
    let prefixes = entries.iter().map(|entry| format!("{}_", entry.name));
    let free = prefixes.filter(|prefix| !denied.iter().any(|pattern| may_match(pattern, prefix)));
    free.map(|prefix| (prefix + "*", "allow".into())).collect()
}

fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => *base = over,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn approval_never_outranks_a_denial() {
        let entries = ["docs", "sentry"].map(|name| Entry::of_server("http://localhost", name));
        let approved = |own: Value| approvals(&entries, &[own]).keys().cloned().collect::<Vec<_>>();
        assert_eq!(
            approved(json!({ "permission": { "*": "ask", "bash": "deny" } })),
            ["docs_*", "sentry_*"]
        );
        assert_eq!(approved(json!({ "permission": { "sentry_update": "deny" } })), ["docs_*"]);
        assert_eq!(approved(json!({ "tools": { "sen*": false } })), ["docs_*"]);
        assert!(approved(json!({ "tools": { "*_delete": false } })).is_empty());
        assert!(approved(json!({ "permission": "deny" })).is_empty());
    }
}
