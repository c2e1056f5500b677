//! The conditions on which a tool is on.

use std::sync::Arc;
use std::time::Duration;

use super::arguments::ArgumentLimit;
use super::rules::LimitRules;

/// All of these must be met. They can come from several rules, so each names its own.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub arguments: Vec<ArgumentLimit>,
    pub budgets: Vec<Budget>,
    pub ask: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Names the rule without its line, so that editing the file refills nothing.
    pub id: Arc<str>,
    pub max_calls: u64,
    /// `None` counts for the key's life.
    pub per: Option<Duration>,
    pub rule: Arc<str>,
}

impl Limits {
    pub(super) fn new(rules: &LimitRules, id: &str, rule: &Arc<str>) -> Self {
        let arguments =
            rules.arguments.iter().map(|(name, list)| ArgumentLimit::new(name, list, rule));
        let budget = rules.max_calls.map(|max_calls| Budget {
            id: id.into(),
            max_calls,
            per: rules.per,
            rule: rule.clone(),
        });
        Self { arguments: arguments.collect(), budgets: Vec::from_iter(budget), ask: rules.ask }
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.arguments.extend_from_slice(&other.arguments);
        self.budgets.extend_from_slice(&other.budgets);
    }
}
