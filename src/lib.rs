//! valetkey holds the credentials of a coding agent's MCP servers and applies its tool rules.
//!
//! `ARCHITECTURE.md` shows the way of a call and the order in which these modules may import each other.

mod admin;
mod allocator;
pub mod api;
mod app;
mod backoff;
mod body;
mod buffer;
pub mod cli;
pub mod config;
pub mod credentials;
pub mod egress;
mod files;
pub mod guard;
pub mod json;
mod login;
pub mod mcp;
mod net;
pub mod operations;
mod process;
mod retry;
mod run;
pub mod secret;
mod server;
mod shared;
mod signals;
mod single_flight;
mod state;
mod telemetry;
pub mod template;
mod timeout;
mod wake;
