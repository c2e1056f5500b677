//! The layers, the stack, and the merging of servers.

pub mod guardrails;
