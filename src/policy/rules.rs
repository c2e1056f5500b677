//! The rules as the configuration states them.

use std::collections::BTreeMap;
use std::time::Duration;

/// One complete set of rules: the operator's, or those of a [`Restriction`].
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub servers: BTreeMap<String, ServerRules>,
    pub disabled_mcps: Vec<String>,
    pub tools: Vec<Rule>,
    pub options: Options,
    pub agents: BTreeMap<String, AgentRules>,
}

#[derive(Clone, Debug, Default)]
pub struct ServerRules {
    /// The entry says `"enabled": false`.
    pub disabled: bool,
    /// The only agents that may use the server. `*` and `!name` work as in `mcps`.
    pub agents: Option<Vec<String>>,
    /// Patterns without the server's name.
    pub tools: Vec<Rule>,
    /// A source that may only take away, such as a project, added the server. Its name must not
    /// draw a pattern's limits away from another server.
    pub guest: bool,
}

#[derive(Clone, Debug, Default)]
pub struct AgentRules {
    pub mcps: Option<Vec<String>>,
    pub tools: Vec<Rule>,
    /// Each one that is set takes the place of the global one.
    pub options: Options,
    /// The agent is OpenCode, so an `ask` from OpenCode's files is left to it.
    pub asks_itself: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub read_only: Option<bool>,
    /// `false` hides resources, which the limits on tools do not reach.
    pub resources: Option<bool>,
    pub search: Option<bool>,
    pub separator: Option<Separator>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Separator {
    #[default]
    Single,
    Double,
}

/// One entry of a `tools` object.
#[derive(Clone, Debug)]
pub struct Rule {
    pub pattern: String,
    pub effect: Effect,
    /// Where it was written, such as `mcp.json:7`.
    pub origin: Option<String>,
    /// The place of its file among the files. For the same pattern the higher number wins.
    pub precedence: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Off,
    On,
    Ask,
    Limited(LimitRules),
}

/// The object that turns a tool on within limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitRules {
    /// The patterns for each argument, by its dotted name.
    pub arguments: BTreeMap<String, Vec<String>>,
    pub max_calls: Option<u64>,
    pub per: Option<Duration>,
    pub ask: bool,
}

/// Rules that can only take away: a call must pass every restriction as well as the operator's rules.
#[derive(Clone, Debug)]
pub struct Restriction {
    /// Whose rules these are, such as `config.toml: enabled_tools`. Budgets are kept under this
    /// name, so for a kind that can hold one it has no line number.
    pub source: String,
    /// The servers that it reaches, or `None` for all.
    pub servers: Option<Vec<String>>,
    pub kind: RestrictionKind,
}

#[derive(Clone, Debug)]
pub enum RestrictionKind {
    /// Only these tools, by the server's own names: `enabled_tools`, `includeTools`.
    Only(Vec<String>),
    /// All but these tools, by the server's own names: `disabled_tools`, `excludeTools`.
    Except(Vec<String>),
    /// OpenCode's `tools` and `permission`. An agent's rules follow the global ones, and the last
    /// match decides.
    OpenCode { tools: Vec<Rule>, agents: BTreeMap<String, Vec<Rule>> },
    /// Rules in valetkey's own form, such as a project's.
    Rules(Rules),
}

impl Separator {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Single => "_",
            Self::Double => "__",
        }
    }
}

impl Rule {
    pub fn new(pattern: impl Into<String>, effect: impl Into<Effect>) -> Self {
        Self { pattern: pattern.into(), effect: effect.into(), origin: None, precedence: 0 }
    }
}

impl From<bool> for Effect {
    fn from(on: bool) -> Self {
        if on { Self::On } else { Self::Off }
    }
}

impl Restriction {
    pub(super) fn reaches(&self, server: &str) -> bool {
        self.servers.as_ref().is_none_or(|servers| servers.iter().any(|name| name == server))
    }

    /// The agents that have rules of their own here.
    pub(super) fn agents(&self) -> Vec<&String> {
        match &self.kind {
            RestrictionKind::Only(_) | RestrictionKind::Except(_) => Vec::new(),
            RestrictionKind::OpenCode { agents, .. } => agents.keys().collect(),
            RestrictionKind::Rules(rules) => rules.agents.keys().collect(),
        }
    }
}
