//! What only Claude Code's files have: servers for one project, and permissions.

use super::{Import, names, without_arguments};
use crate::config::Error;
use crate::config::document::Node;
use crate::policy::Effect;

impl Import<'_> {
    pub(super) fn claude(&mut self, root: &Node) -> Result<(), Error> {
        for folder in self.context.environment.project_folders() {
            let project = root.at("projects").at(&folder.to_string_lossy());
            self.servers(&project.at("mcpServers"))?;
            self.claude_switches(&project)?;
        }
        self.claude_switches(root)?;

        let (allowed, denied) = (root.at("allowedMcpServers"), root.at("deniedMcpServers"));
        self.allow_only(&allowed, server_names(&allowed)?);
        self.exclude(&denied, server_names(&denied)?);

        // Behind valetkey a tool has another name, so Claude Code would not apply these itself.
        for (key, effect) in [("deny", Effect::Off), ("ask", Effect::Ask)] {
            let node = root.at("permissions").at(key);
            let Some(rules) = names(&node)? else { continue };
            let patterns = rules.iter().filter_map(|rule| match without_arguments(rule) {
                "*" => Some("*"),
                rule => rule.strip_prefix("mcp__"),
            });
            self.restrict_tools(&node, patterns.map(str::to_owned).collect(), effect);
        }
        Ok(())
    }

    fn claude_switches(&mut self, section: &Node) -> Result<(), Error> {
        for node in [section.at("disabledMcpServers"), section.at("disabledMcpjsonServers")] {
            self.exclude(&node, names(&node)?);
        }
        Ok(())
    }
}

fn server_names(list: &Node) -> Result<Option<Vec<String>>, Error> {
    let name = |server: &Node| match server.at("serverName") {
        name if name.exists() => name.text(),
        _ => Err(server.error("picks servers in a way that valetkey cannot; use `serverName`")),
    };
    list.exists().then(|| list.elements()?.iter().map(name).collect()).transpose()
}
