//! Codex takes settings with `-c`, and merges them key by key into those from its files.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::entry::{self, Entry, PATIENCE};
use super::own_files::{self, OwnFiles};
use super::{KEY_VARIABLE, Offer, Plan};

/// Fields of the user's entry that would break one of valetkey's that is merged into it.
const CLASHING_FIELDS: [&str; 4] =
    ["command", "http_headers", "env_http_headers", "http_headers_helper"];

/// One line, which is both a whole `config.toml` and a value for `-c`.
pub fn ready_made(entries: &[Entry], key: &str) -> String {
    assignment(servers(entries, ("http_headers", entry::headers(key)))) + "\n"
}

/// The profile that Codex's `arguments` choose.
pub fn profile(arguments: &[OsString]) -> Option<String> {
    let mut words = arguments.iter().map(|it| it.to_string_lossy()).take_while(|it| it != "--");
    let rest = words.find_map(|word| {
        word.strip_prefix("--profile").or(word.strip_prefix("-p")).map(str::to_owned)
    })?;
    match rest.trim_start_matches('=') {
        "" => words.next().map(Into::into),
        name => Some(name.to_owned()),
    }
}

pub fn plan(offer: &Offer, own: &mut OwnFiles) -> Plan {
    let documents = own_settings(own);
    let own_servers = || own_files::members(&documents, "/mcp_servers");

    let mut plan = Plan::default();
    // Codex's limits stand in a server's entry, from which valetkey imports them.
    let mut entries = offer.entries(&mut plan, |_| false);
    entry::rename_taken(&mut entries, &mut plan, |name| {
        let clashes = |own: &Value| CLASHING_FIELDS.iter().any(|field| own.get(field).is_some());
        own_servers().any(|(own_name, own)| own_name == name && clashes(own))
    });

    let mut servers = servers(&entries, ("bearer_token_env_var", KEY_VARIABLE.into()));
    if offer.approve {
        for server in servers.values_mut() {
            server["default_tools_approval_mode"] = "approve".into();
        }
    }
    for (name, own) in own_servers() {
        // Codex stops at an entry that has no transport, as one from a file that it skips would,
        // and at one that has two.
        if let Some(transport) = ["command", "url"].iter().find(|field| own.get(field).is_some()) {
            servers.entry(name).or_insert(json!({ "enabled": false, *transport: "disabled" }));
        }
    }
    plan.arguments = vec!["-c".into(), assignment(servers)];
    plan
}

fn servers(entries: &[Entry], (key_field, key): (&str, Value)) -> Map<String, Value> {
    entry::by_name(entries, |entry| {
        json!({
            "url": entry.url,
            key_field: key,
            "enabled": true,
            // Codex waits only a second for any other server, but does not start if this one fails.
            "required": entry.up,
            "tool_timeout_sec": PATIENCE.as_secs(),
        })
    })
}

/// The user's file comes first, as the one that Codex is surest to load.
fn own_settings(own: &mut OwnFiles) -> Vec<Value> {
    let home = own.folder("CODEX_HOME", ".codex");
    let mut paths = vec![home.join("config.toml"), PathBuf::from("/etc/codex/config.toml")];
    paths.extend(own.in_project(&[".codex/config.toml"]));
    paths.extend(own_files::ending_in(&home, ".config.toml"));
    own.read(paths)
}

/// An inline table, because `-c` would split a dotted key inside a server's name.
fn assignment(servers: Map<String, Value>) -> String {
    let table = toml::Value::try_from(servers).expect("the entries hold no null");
    format!("mcp_servers = {table}")
}
