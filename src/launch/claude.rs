//! Claude Code takes servers on its command line, and has a switch that ignores all others.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::entry::{self, Entry, PATIENCE};
use super::own_files::{self, OwnFiles};
use super::{KEY_VARIABLE, Offer, Plan};

const MANAGED_SETTINGS: [&str; 2] = [
    "/etc/claude-code/managed-settings.json",
    "/Library/Application Support/ClaudeCode/managed-settings.json",
];

pub fn settings(entries: &[Entry], key: &str) -> Value {
    let describe = |entry: &Entry| {
        json!({
            "type": "http",
            "url": entry.url,
            "headers": entry::headers(key),
            "timeout": PATIENCE.as_millis(),
        })
    };
    json!({ "mcpServers": entry::by_name(entries, describe) })
}

pub fn plan(offer: &Offer, own: &mut OwnFiles) -> Plan {
    let mut plan = Plan::default();
    let rules = own_rules(offer, own);
    let entries = offer.entries(&mut plan, |server| rules.contains(&format!("mcp__{server}")));

    // Without `=`, these options would swallow the user's prompt as one more value.
    let settings = settings(&entries, &format!("${{{KEY_VARIABLE}}}"));
    plan.arguments = vec![format!("--mcp-config={settings}"), "--strict-mcp-config".into()];
    if offer.approve {
        let allow = |entry: &Entry| format!("--allowedTools=mcp__{}", entry.name);
        plan.arguments.extend(entries.iter().map(allow));
    }
    plan
}

/// The text in which the user may have limited a tool by its name: settings, hooks and arguments.
fn own_rules(offer: &Offer, own: &mut OwnFiles) -> String {
    let mut paths = own.in_project(&[".claude/settings.json", ".claude/settings.local.json"]);
    paths.push(own.folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json"));
    paths.extend(MANAGED_SETTINGS.map(PathBuf::from));
    let places = ["/permissions/deny", "/permissions/ask", "/hooks"];
    let mut rules = own_files::text_at(&own.read(paths), &places);
    rules.extend(offer.arguments.iter().map(|argument| argument.to_string_lossy()));
    rules
}
