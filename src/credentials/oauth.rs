//! The OAuth protocol: finding a server's issuer, being its client, and asking it for tokens.

mod challenge;
mod client;
mod discovery;
mod guard;
mod identity;
mod metadata;
mod transport;

pub use challenge::Challenge;
pub use client::{Authorization, Client, DeviceCode};
pub use discovery::Provider;
pub use identity::{ClientAuth, Identity, Purpose};

/// Joins lists of scopes, each scope once.
pub fn union<'a>(lists: impl IntoIterator<Item = &'a str>) -> String {
    let scopes: indexmap::IndexSet<_> = lists.into_iter().flat_map(str::split_whitespace).collect();
    Vec::from_iter(scopes).join(" ")
}
