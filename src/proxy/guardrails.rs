//! Rules finer than on and off, and tool search.

pub mod index;
pub mod ledger;
