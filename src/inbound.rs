//! The agent's side of HTTP.

pub mod identity;
