//! Which values are secret in this process.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use super::Redactor;

/// Shorter values turn up in ordinary text by chance.
const SHORTEST_SECRET: usize = 8;
/// So do words and numbers below this length.
const SHORTEST_PLAIN_SECRET: usize = 12;
/// Four refreshes' worth of access and refresh tokens.
const TOKENS_PER_OWNER: usize = 8;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry::new());
static REDACTOR: LazyLock<ArcSwap<Redactor>> = LazyLock::new(ArcSwap::default);

/// Redacts `value` from now on, unless it is too short or plain to search for safely.
pub fn register(value: &str) {
    update(|registry| registry.add(value));
}

/// Like [`register`], but only the last few values of each `owner` are kept, so that rotation grows
/// no memory. Registering a value again makes it the newest.
pub fn register_token(owner: &str, value: &str) {
    update(|registry| registry.add_token(owner, value));
}

/// The secrets known at this moment. It takes no lock; do not hold it across an `await`.
pub fn redactor() -> impl Deref<Target = Redactor> {
    Snapshot(REDACTOR.load())
}

/// `text` without the secrets known at this moment.
pub fn redact_text(text: &str) -> Cow<'_, str> {
    redactor().redact_text(text)
}

/// Publishes under the lock, so that a secret is in force when any call that registers it returns.
fn update(change: impl FnOnce(&mut Registry) -> bool) {
    let mut registry = REGISTRY.lock();
    if change(&mut registry) {
        REDACTOR.store(Arc::new(Redactor::new(registry.values())));
    }
}

struct Snapshot(Guard<Arc<Redactor>>);

impl Deref for Snapshot {
    type Target = Redactor;

    fn deref(&self) -> &Redactor {
        &self.0
    }
}

struct Registry {
    lasting: BTreeSet<String>,
    /// By owner, oldest first.
    tokens: BTreeMap<String, VecDeque<String>>,
}

impl Registry {
    const fn new() -> Self {
        Self { lasting: BTreeSet::new(), tokens: BTreeMap::new() }
    }

    /// Returns whether the value is new.
    fn add(&mut self, value: &str) -> bool {
        searchable(value).is_some_and(|value| self.lasting.insert(value.to_owned()))
    }

    /// Returns whether the value is new.
    fn add_token(&mut self, owner: &str, value: &str) -> bool {
        let Some(value) = searchable(value) else { return false };
        let tokens = self.tokens.entry(owner.to_owned()).or_default();
        let is_new = !tokens.iter().any(|token| token == value);
        tokens.retain(|token| token != value);
        tokens.push_back(value.to_owned());
        if tokens.len() > TOKENS_PER_OWNER {
            tokens.pop_front();
        }
        is_new
    }

    fn values(&self) -> impl Iterator<Item = &str> {
        self.lasting.iter().chain(self.tokens.values().flatten()).map(String::as_str)
    }
}

/// The part of `value` to search for. Servers echo a header without the white space around it.
fn searchable(value: &str) -> Option<&str> {
    let value = value.trim();
    let shortest = if is_plain(value) { SHORTEST_PLAIN_SECRET } else { SHORTEST_SECRET };
    (value.len() >= shortest).then_some(value)
}

/// Whether `value` reads as one word or one number.
fn is_plain(value: &str) -> bool {
    let after_capital = value.strip_prefix(|c: char| c.is_ascii_uppercase()).unwrap_or(value);
    after_capital.bytes().all(|byte| byte.is_ascii_lowercase())
        || value.bytes().all(|byte| byte.is_ascii_uppercase())
        || value.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_plain_values_are_not_searched_for() {
        for value in ["", "abc123", "postgres", "Password", "CHANGEME", "20260728", "   a1     "] {
            assert_eq!(searchable(value), None, "{value:?}");
        }
        for value in ["hunter22", "xKfQpLmZ", "pass word", "mysecretpassword", "123456789012"] {
            assert_eq!(searchable(value), Some(value));
        }
        assert_eq!(searchable(" hunter22\r\n"), Some("hunter22"));
    }

    #[test]
    fn rotation_keeps_the_latest_tokens_and_the_one_still_in_use() {
        let mut registry = Registry::new();
        registry.add_token("linear", "another-owner");
        for turn in 0..100 {
            registry.add_token("sentry", "refresh-token");
            registry.add_token("sentry", &format!("access-token-{turn}"));
        }
        let kept: Vec<_> = registry.values().collect();
        assert_eq!(kept.len(), 1 + TOKENS_PER_OWNER);
        for token in ["another-owner", "refresh-token", "access-token-98", "access-token-99"] {
            assert!(kept.contains(&token), "{token} is not in {kept:?}");
        }
    }
}
