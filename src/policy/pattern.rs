//! What a `tools` pattern means for one server.

use std::cmp::Reverse;

use super::glob::{Glob, is_wildcard};
use super::rules::{Effect, Rule, Rules};

/// A pattern with one server's name taken off its front.
#[derive(Debug)]
pub(super) struct Pattern {
    /// One spelling for `github`, `github_*` and `github__*`, which are the same pattern.
    pub spelling: String,
    /// The pattern matches a tool if one of these matches the server's own name for it.
    pub tools: Vec<Glob>,
}

/// More literal characters, then fewer stars.
pub(super) type Specificity = (usize, Reverse<usize>);

impl Pattern {
    /// A pattern in the server's own `tools`.
    pub fn own(pattern: &str, server: &str) -> Self {
        Self { spelling: format!("{server}_{pattern}"), tools: vec![Glob::new(pattern)] }
    }

    /// A global or an agent's pattern, or `None` if it cannot reach `server`.
    pub fn full(rule: &Rule, server: &str, all: &Rules) -> Option<Self> {
        let pattern = rule.pattern.as_str();
        if pattern == server {
            return Some(Self::own("*", server));
        }

        let mut spelling = pattern.to_owned();
        let mut tools = Glob::new(pattern).after(&format!("{server}_"));
        if let Some((head, tail)) = split_at_double_separator(pattern, server) {
            spelling = format!("{head}_{tail}");
            tools.extend(Glob::new(&spelling).after(&format!("{server}_")));
        }
        let opens_another_server =
            || rule.effect != Effect::Off && names_another_server(pattern, server, all);
        (!tools.is_empty() && !opens_another_server()).then_some(Self { spelling, tools })
    }

    pub fn specificity(&self) -> Specificity {
        let literals = self.spelling.chars().filter(|&character| !is_wildcard(character)).count();
        (literals, Reverse(self.spelling.matches('*').count()))
    }
}

/// Whether a name other than `server` starts `pattern`. Of `sentry` and `sentry_eu`, the longer
/// that does counts.
fn names_another_server(pattern: &str, server: &str, all: &Rules) -> bool {
    let starts_pattern = |name: &&String| {
        let rest = pattern.strip_prefix(name.as_str());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '*', '?']))
    };
    let rivals = all.servers.iter().filter(|(name, entry)| !entry.guest || *name == server);
    let named = rivals.map(|(name, _)| name).filter(starts_pattern).max_by_key(|name| name.len());
    named.is_some_and(|name| name != server)
}

/// Splits `pattern` at a `__` that follows the server's name.
fn split_at_double_separator<'a>(pattern: &'a str, server: &str) -> Option<(&'a str, &'a str)> {
    pattern.match_indices('_').find_map(|(at, _)| {
        let (head, rest) = pattern.split_at(at);
        let tail = rest.strip_prefix("__")?;
        Glob::new(head).matches(server).then_some((head, tail))
    })
}
