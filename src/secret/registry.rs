//! Which values are secret in this process.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::iter;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use super::Redactor;

/// Shorter values turn up in ordinary text by chance.
const SHORTEST_SECRET: usize = 8;
/// So do words and numbers below this length.
const SHORTEST_PLAIN_SECRET: usize = 12;
/// Within a secret of several lines, a shorter word is taken for part of the format.
const SHORTEST_PIECE: usize = 16;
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
        REDACTOR.store(Arc::new(Redactor::new(registry.values().flat_map(with_pieces))));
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

/// `value` and, if it has several lines, its words that look generated. Logs go line by line, so they
/// never hold a whole private key. Words like `BEGIN` or `client_email` stay readable elsewhere.
fn with_pieces(value: &str) -> impl Iterator<Item = &str> {
    let lines = if value.contains('\n') { value } else { "" };
    let words = lines.split(|c: char| !c.is_ascii_alphanumeric() && !"+/-_".contains(c));
    let looks_generated = |word: &&str| {
        let has = |kind: fn(&u8) -> bool| word.as_bytes().iter().any(kind);
        let mixes_case = has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase);
        word.len() >= SHORTEST_PIECE && (mixes_case || has(u8::is_ascii_digit))
    };
    iter::once(value).chain(words.filter(looks_generated))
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
    fn a_secret_of_several_lines_is_redacted_line_by_line() {
        let lines = [
            "-----BEGIN PRIVATE KEY-----",
            "TUlHSEFnRUFNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlB+0VIQkcwd2F3SUJBU/Fn",
            "aGVyZUlzVGhlRW5kT2ZJdA==",
            "private_key_identifier=9f2c41d07be35a68",
        ];
        register(&lines.join("\r\n"));
        let expected =
            [lines[0], "[redacted]", "[redacted]==", "private_key_identifier=[redacted]"];
        assert_eq!(lines.map(redact_text), expected);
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
