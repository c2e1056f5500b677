//! One source's rules for one agent and server, in the order in which they apply.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;

use super::glob::{Characters, Glob};
use super::pattern::Pattern;
use super::verdict::Verdict;

/// The first step with a matching entry decides. A table without a match leaves the tool on.
#[derive(Debug, Default)]
pub(super) struct Table {
    entries: Vec<Entry>,
    /// Its patterns were written for names in which OpenCode has replaced unusual characters.
    opencode_names: bool,
}

#[derive(Debug)]
struct Entry {
    tools: Vec<Glob>,
    needs: Characters,
    verdict: Verdict,
    /// Entries of one step are equally specific, and all of those that match apply.
    step: usize,
}

/// A rule that has yet to find its place among the others of its level.
pub(super) struct Candidate {
    pub pattern: Pattern,
    pub verdict: Verdict,
    pub precedence: usize,
}

impl Table {
    pub fn for_opencode() -> Self {
        Self { opencode_names: true, ..Self::default() }
    }

    /// Adds a step after all others.
    pub fn push(&mut self, tools: Vec<Glob>, verdict: Verdict) {
        self.push_in_step(tools, verdict, self.entries.len());
    }

    /// Adds a level of rules after all others, the most specific first.
    pub fn push_by_specificity(&mut self, mut level: Vec<Candidate>) {
        let mut latest = HashMap::new();
        for rule in &level {
            let precedence = latest.entry(rule.pattern.spelling.clone()).or_insert(0);
            *precedence = rule.precedence.max(*precedence);
        }
        level.retain(|rule| latest.get(&rule.pattern.spelling) == Some(&rule.precedence));
        level.sort_by_cached_key(|rule| {
            (Reverse(rule.pattern.specificity()), rule.verdict.allows(), rule.verdict.rule.clone())
        });

        let (mut step, mut previous) = (0, None);
        for Candidate { pattern, verdict, .. } in level {
            let specificity = Some(pattern.specificity());
            if specificity != previous {
                (step, previous) = (self.entries.len(), specificity);
            }
            self.push_in_step(pattern.tools, verdict, step);
        }
    }

    fn push_in_step(&mut self, tools: Vec<Glob>, verdict: Verdict, step: usize) {
        self.entries.push(Entry { needs: Characters::common_to(&tools), tools, verdict, step });
    }

    pub fn decide(&self, tool: &str) -> Option<Verdict> {
        let tool = if self.opencode_names { as_opencode_spells(tool) } else { tool.into() };
        let characters = Characters::of(&tool);
        let matches = |entry: &&Entry| {
            characters.include(entry.needs) && entry.tools.iter().any(|glob| glob.matches(&tool))
        };
        let mut entries = self.entries.iter();
        let first = entries.find(matches)?;
        let tied = entries.take_while(|entry| entry.step == first.step).filter(matches);
        Some(tied.fold(first.verdict.clone(), |verdict, entry| verdict.and(&entry.verdict)))
    }

    /// If the table ends by turning every tool off: that verdict, and the exceptions before it.
    pub fn closure(&self) -> Option<(&Verdict, Vec<&Glob>)> {
        let everything = Glob::new("*");
        let (mut closed, mut exceptions) = (Vec::<&Glob>::new(), Vec::new());
        for Entry { tools, verdict, .. } in &self.entries {
            if verdict.allows() {
                let is_open = |glob: &&Glob| !closed.iter().any(|off| off.covers(glob));
                exceptions.extend(tools.iter().filter(is_open));
            } else if tools.iter().any(|glob| glob.covers(&everything)) {
                return Some((verdict, exceptions));
            } else {
                closed.extend(tools);
            }
        }
        None
    }

    /// Whether `glob`, one of this table's, stands for a single name of a tool.
    pub fn names_one_tool(&self, glob: &Glob) -> bool {
        glob.is_literal() && !(self.opencode_names && glob.as_str().contains('_'))
    }
}

fn as_opencode_spells(tool: &str) -> Cow<'_, str> {
    let is_unusual = |it: char| !(it.is_ascii_alphanumeric() || matches!(it, '_' | '-'));
    if tool.contains(is_unusual) { tool.replace(is_unusual, "_").into() } else { tool.into() }
}
