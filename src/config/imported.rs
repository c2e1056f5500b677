//! Other programs' files.
//!
//! Keys that do not concern MCP are ignored. A key that limits access is honoured, or else the
//! server is refused.

mod claude;
mod entry;
mod gemini;
mod opencode;
mod slim;
mod transport;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::document::{Document, Node};
use super::environment::Environment;
use super::error::Error;
use super::fields::{LONGEST_NAME, is_name_character};
use super::layer::{Definition, Layer, ServerList};
use super::source::{Program, Scope, Source};
use crate::policy::{Effect, Restriction, RestrictionKind, Rule, Rules};

pub(super) const SLIM: &str = "oh-my-opencode-slim";
const SERVER_KEYS: [&str; 3] = ["mcpServers", "servers", "mcp_servers"];

/// What a file's references and relative paths mean.
pub(super) struct Context<'a> {
    pub environment: &'a Environment,
    pub workspace: &'a Path,
    /// The user's oh-my-opencode-slim file, which a project's builds on.
    pub slim_base: Option<Document>,
}

/// Whose file a given one is, by its keys, its name and its `$schema`.
pub(super) fn recognise(document: &Document, path: Option<&Path>) -> Program {
    let has = |key| document.value.get(key).is_some();
    let path_has = |part: &str| path.is_some_and(|path| path.to_string_lossy().contains(part));
    if has("mcp_servers") {
        if path_has("matcha") { Program::Matcha } else { Program::Codex }
    } else if has("servers") {
        Program::VsCode
    } else if has("mcpServers") {
        // These share one reader, so the name is only for `inspect` to show.
        let mut programs = [Program::Cursor, Program::Gemini, Program::Claude].into_iter();
        programs.find(|program| path_has(&program.to_string())).unwrap_or(Program::McpJson)
    } else if calls_itself(document, path, "opencode") {
        Program::OpenCode
    } else {
        Program::Valetkey
    }
}

fn calls_itself(document: &Document, path: Option<&Path>, word: &str) -> bool {
    let name = path.and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let schema = document.value["$schema"].as_str().unwrap_or_default();
    name.to_lowercase().contains(word) || schema.contains(word)
}

pub(super) fn read(document: &Document, source: Source, context: &Context) -> Result<Layer, Error> {
    let root = document.root();
    let mut import = Import {
        layer: Layer::new(source),
        context,
        names: HashSet::new(),
        positions: HashMap::new(),
    };
    let Source { program, scope, path, .. } = import.layer.source.clone();
    match program {
        Program::OpenCode if calls_itself(document, path.as_deref(), SLIM) => import.slim(&root)?,
        Program::OpenCode => import.opencode(&root)?,
        Program::Gemini if calls_itself(document, path.as_deref(), "enablement") => {
            import.gemini_enablement(&root)?;
        }
        Program::Matcha | Program::Codex => {
            import.servers(&root.at("mcp_servers"))?;
            import.matcha_compat(&root.at("compat"))?;
        }
        _ => {
            if scope == Scope::Given {
                refuse_own_rules(&root)?;
            }
            import.claude(&root)?;
            SERVER_KEYS.iter().try_for_each(|key| import.servers(&root.at(key)))?;
            import.gemini(&root)?;
        }
    }
    Ok(import.layer)
}

/// valetkey's rules beside `mcpServers` would otherwise be ignored as another program's business.
fn refuse_own_rules(root: &Node) -> Result<(), Error> {
    let members = |key| root.at(key).entries().unwrap_or_default().into_iter();
    let is_server = |name: &str| SERVER_KEYS.iter().any(|key| root.at(key).at(name).exists());
    let switches = ["disabled_mcps", "read_only", "resources"].map(|key| root.at(key));
    let agents = members("agent").map(|(_, node)| node);
    let patterns =
        members("tools").filter(|(name, _)| name.contains(['*', '_']) || is_server(name));
    let mut rules = switches.into_iter().chain(agents).chain(patterns.map(|(_, node)| node));
    match rules.find(Node::exists) {
        Some(rule) => Err(rule.error(
            "is valetkey's rule in another program's file; move it to a file of its own beside this one",
        )),
        None => Ok(()),
    }
}

struct Import<'a> {
    layer: Layer,
    context: &'a Context<'a>,
    /// The servers so far, as the file spells them.
    names: HashSet<String>,
    /// Where each is in the layer's entries, by its clean name.
    positions: HashMap<String, usize>,
}

impl Import<'_> {
    fn servers(&mut self, servers: &Node) -> Result<(), Error> {
        servers.entries()?.into_iter().try_for_each(|(name, node)| self.server(name, &node))
    }

    /// Of two entries with one name, the first counts.
    fn server(&mut self, name: &str, node: &Node) -> Result<(), Error> {
        if !self.names.insert(name.to_owned()) {
            return Ok(());
        }
        let clean = clean_name(name);
        let is_given = self.layer.source.scope == Scope::Given;
        let entry = match entry::read(&clean, node, self.context.workspace) {
            Err(mistake) if is_given => return Err(mistake),
            Err(mistake) => entry::refused(&clean, node, &mistake),
            Ok(entry) => entry,
        };
        let position = *self.positions.entry(clean.clone()).or_insert(self.layer.entries.len());
        match self.layer.entries.get_mut(position) {
            None => self.layer.entries.push(entry),
            Some(first) => {
                let clash = node.error(format!("is a second server called `{clean}`; rename one"));
                first.definition = Definition::Refused(clash.to_string());
            }
        }
        Ok(())
    }

    fn matcha_compat(&mut self, compat: &Node) -> Result<(), Error> {
        for program in Program::MATCHA_IMPORTS {
            let on: Option<bool> = compat.at(&program.to_string()).at("mcps").parse()?;
            self.layer.compat.extend(on.map(|on| (program, on)));
        }
        Ok(())
    }

    fn allow_only(&mut self, node: &Node, names: Option<Vec<String>>) {
        self.list_servers(node, names, true);
    }

    fn exclude(&mut self, node: &Node, names: Option<Vec<String>>) {
        self.list_servers(node, names, false);
    }

    fn list_servers(&mut self, node: &Node, names: Option<Vec<String>>, allows: bool) {
        let Some(names) = names else { return };
        let names = names.iter().map(|name| clean_name(name.trim()).to_ascii_lowercase()).collect();
        self.layer.server_lists.push(ServerList { source: node.name(), names, allows });
    }

    fn restrict(&mut self, node: &Node, kind: RestrictionKind) {
        self.layer.restrictions.push(restriction(node, kind));
    }

    /// Gives `effect` to the tools whose full names match `patterns`.
    fn restrict_tools(&mut self, node: &Node, patterns: Vec<String>, effect: Effect) {
        let tools = patterns.into_iter().map(|it| Rule::new(it, effect.clone())).collect();
        self.restrict(node, RestrictionKind::Rules(Rules { tools, ..Rules::default() }));
    }
}

fn restriction(node: &Node, kind: RestrictionKind) -> Restriction {
    Restriction { source: node.name(), servers: None, kind }
}

/// Other programs allow any name, and put `_` for the odd characters when they name its tools.
fn clean_name(name: &str) -> String {
    let clean = name.chars().map(|it| if is_name_character(it) { it } else { '_' });
    Some(clean.take(LONGEST_NAME).collect()).filter(|_| !name.is_empty()).unwrap_or("_".to_owned())
}

/// A list of names. One that is absent is `None`, and so differs from an empty one.
fn names(node: &Node) -> Result<Option<Vec<String>>, Error> {
    node.parse()
}

/// `write_file` for `write_file(*.md)`.
fn without_arguments(tool: &str) -> &str {
    tool.split('(').next().unwrap_or(tool).trim()
}
