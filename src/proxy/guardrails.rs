//! Rules finer than on and off, and tool search.
//!
//! `Authorize` puts the [`Verdict`](crate::policy::Verdict) of a call that has conditions to meet into
//! the call's extensions. Each layer here sees to one kind of condition.

mod arguments;
mod ask;
mod budget;
mod index;
mod ledger;
mod locked;
mod search;

use std::fmt::Display;
use std::sync::Arc;

pub(super) use self::arguments::Arguments;
pub(super) use self::ask::{Ask, Stacks};
pub(super) use self::budget::{Budgets, Ledgers};
pub(super) use self::locked::Locked;
pub(super) use self::search::Search;
use crate::mcp::{Call, Failure};
use crate::policy::{Limits, Verdict};

fn limits(call: &Call) -> Option<&Arc<Limits>> {
    call.extensions.get().and_then(Verdict::limits)
}

/// Ends `call` under `rule`. `reason` is for the model, and reads on from the tool's name.
fn refuse(call: &Call, rule: &Arc<str>, reason: impl Display) -> Failure {
    call.trail.record().rule = Some(rule.clone());
    Failure::Refused(format!("valetkey refused {}: {reason}.", call.shown_name()))
}
