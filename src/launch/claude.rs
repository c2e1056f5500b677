//! Claude Code takes servers on its command line, and has a switch that ignores all others.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::entry::{self, Entry, PATIENCE};
use super::own_files::{self, OwnFiles};
use super::{KEY_VARIABLE, Offer, Plan};
use crate::template;

const MANAGED_FOLDERS: [&str; 2] = ["/etc/claude-code", "/Library/Application Support/ClaudeCode"];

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

/// The text in which the user may have limited a tool by its name: settings, hooks, sub-agents and
/// arguments.
fn own_rules(offer: &Offer, own: &mut OwnFiles) -> String {
    let mut paths = own.in_project(&[".claude/settings.json", ".claude/settings.local.json"]);
    let users = own.folder("CLAUDE_CONFIG_DIR", ".claude");
    paths.push(users.join("settings.json"));
    for managed in MANAGED_FOLDERS.map(Path::new) {
        paths.push(managed.join("managed-settings.json"));
        paths.extend(own_files::ending_in(&managed.join("managed-settings.d"), ".json"));
    }
    let places = ["/permissions/deny", "/permissions/ask", "/hooks"];
    let mut rules = own_files::text_at(&own.read(paths), &places);
    rules.extend(offer.arguments.iter().map(|argument| argument.to_string_lossy()));
    let folders = own.in_project(&[".claude/agents"]).into_iter().chain([users.join("agents")]);
    rules.extend(folders.map(|folder| sub_agents(&folder)));
    rules
}

/// The Markdown files in and under `folder`, as one text. Links to folders could go round in a
/// circle, so they count for one level only.
fn sub_agents(folder: &Path) -> String {
    let markdown = |folder: &Path| -> String {
        let files = own_files::ending_in(folder, ".md").into_iter().filter(|path| path.is_file());
        files.filter_map(|path| template::read_text(&path).ok()).collect()
    };
    let inner = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let inner =
        inner.map(|path| if path.is_symlink() { markdown(&path) } else { sub_agents(&path) });
    inner.chain([markdown(folder)]).collect()
}
