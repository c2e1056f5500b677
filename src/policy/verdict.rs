//! What the rules decide, and which of them did.

use std::sync::{Arc, LazyLock};

use super::limits::Limits;
use super::rules::{Effect, Rule};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub access: Access,
    /// How the audit line and `doctor` name what decided.
    pub rule: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Off,
    On,
    Ask,
    Limited(Arc<Limits>),
}

impl Verdict {
    /// Whether the tool is listed. A call of it may still have limits to meet.
    pub fn allows(&self) -> bool {
        self.access != Access::Off
    }

    /// Whether the person must confirm each call.
    pub fn asks(&self) -> bool {
        self.access == Access::Ask || self.limits().is_some_and(|limits| limits.ask)
    }

    pub fn limits(&self) -> Option<&Arc<Limits>> {
        match &self.access {
            Access::Limited(limits) => Some(limits),
            _ => None,
        }
    }

    /// For a tool that differs from `mcp.lock`.
    pub fn held_back() -> Self {
        Self::off("mcp.lock")
    }

    pub(super) fn by_default() -> Self {
        static RULE: LazyLock<Arc<str>> = LazyLock::new(|| "default".into());
        Self { access: Access::On, rule: RULE.clone() }
    }

    pub(super) fn off(rule: impl Into<Arc<str>>) -> Self {
        Self { access: Access::Off, rule: rule.into() }
    }

    /// What `rule` decides where it matches. `section` is where it stands, such as `agent.ci.tools`.
    pub(super) fn of(rule: &Rule, section: &str) -> Self {
        let id = format!("{section}: {}", rule.pattern);
        let name: Arc<str> = match &rule.origin {
            Some(origin) => format!("{id} ({origin})").into(),
            None => id.as_str().into(),
        };
        let access = match &rule.effect {
            Effect::Off => Access::Off,
            Effect::On => Access::On,
            Effect::Ask => Access::Ask,
            Effect::Limited(limits) => Access::Limited(Arc::new(Limits::new(limits, &id, &name))),
        };
        Self { access, rule: name }
    }

    /// The verdict that demands all that either does. Allocates only where two sets of conditions meet.
    pub(super) fn and(self, other: &Self) -> Self {
        match (&self.access, &other.access) {
            (Access::Off, _) | (_, Access::On) | (Access::Ask, Access::Ask) => self,
            (Access::On, _) | (_, Access::Off) => other.clone(),
            _ => {
                let mut both = Limits { ask: self.asks() || other.asks(), ..Limits::default() };
                for limits in self.limits().into_iter().chain(other.limits()) {
                    both.extend(limits);
                }
                let rule = format!("{} and {}", self.rule, other.rule).into();
                Self { access: Access::Limited(Arc::new(both)), rule }
            }
        }
    }
}
