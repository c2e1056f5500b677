//! What only Gemini CLI's files have: lists of servers and tools beside the entries.

use super::{Import, names, without_arguments};
use crate::config::Error;
use crate::config::document::Node;
use crate::policy::{Effect, RestrictionKind};

impl Import<'_> {
    pub(super) fn gemini(&mut self, root: &Node) -> Result<(), Error> {
        for node in [root.at("mcp").at("allowed"), root.at("allowMCPServers")] {
            self.allow_only(&node, names(&node)?);
        }
        for node in [root.at("mcp").at("excluded"), root.at("excludeMCPServers")] {
            self.exclude(&node, names(&node)?);
        }
        for node in [root.at("tools").at("exclude"), root.at("excludeTools")] {
            let Some(tools) = names(&node)? else { continue };
            // The list holds both a server's own names for its tools and the full ones.
            let tools: Vec<_> = tools.iter().map(|it| without_arguments(it).to_owned()).collect();
            let full = tools.iter().filter_map(|tool| {
                tool.strip_prefix("mcp_").or(tool.contains("__").then_some(tool))
            });
            let full = full.map(|tool| tool.trim_start_matches('_').to_owned()).collect();
            self.restrict_tools(&node, full, Effect::Off);
            let own = tools.into_iter().filter(|it| !it.starts_with("mcp_") && !it.contains("__"));
            self.restrict(&node, RestrictionKind::Except(own.collect()));
        }
        Ok(())
    }

    /// `mcp-server-enablement.json`, which `gemini mcp disable` writes.
    pub(super) fn gemini_enablement(&mut self, root: &Node) -> Result<(), Error> {
        for (name, state) in root.entries()? {
            if state.at("enabled").parse::<Option<bool>>()? == Some(false) {
                self.exclude(&state, Some(vec![name.to_owned()]));
            }
        }
        Ok(())
    }
}
