//! A quick proof that a text holds no secret, in any spelling.
//!
//! Encoders leave ASCII letters and digits alone. So each secret's longest run of them, its anchor,
//! appears as it is in almost every spelling, and one SIMD search for all anchors clears most texts
//! without decoding them. An anchor can hide only behind an escape of a letter, of a digit, or of a
//! character that starts another escape. Those are rare, and are looked for too.

use std::sync::LazyLock;

use aho_corasick::packed::Searcher;
use memchr::{memchr_iter, memmem::Finder};

use super::escapes::{Encoding, Escape};

/// The SIMD search loses its edge with more patterns than this.
const ANCHORS_PER_SEARCH: usize = 32;

static ASCII_ESCAPE: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r"\u00"));

pub(super) struct Sieve {
    /// No spelling of a secret is shorter than the secret, and most names and numbers are.
    shortest: usize,
    /// `None` where there can be no search: for a secret without an anchor, or a CPU without SIMD.
    searches: Vec<Option<Searcher>>,
}

impl Sieve {
    pub(super) fn new(secrets: &[&str]) -> Self {
        let mut anchors: Vec<_> = secrets.iter().map(|secret| anchor(secret)).collect();
        // A search is only as selective as its shortest pattern, so the short ones go together.
        anchors.sort_unstable_by_key(|anchor| (anchor.len(), *anchor));
        anchors.dedup();
        Self {
            shortest: secrets.iter().map(|secret| secret.len()).min().unwrap_or(usize::MAX),
            searches: anchors.chunks(ANCHORS_PER_SEARCH).map(Searcher::new).collect(),
        }
    }

    pub(super) fn may_hold_secret(&self, text: &[u8]) -> bool {
        let finds_anchor = |search: &Option<Searcher>| {
            search.as_ref().is_none_or(|search| search.find(text).is_some())
        };
        text.len() >= self.shortest
            && (self.searches.iter().any(finds_anchor) || may_hide_anchor(text))
    }
}

impl Default for Sieve {
    fn default() -> Self {
        Self::new(&[])
    }
}

fn anchor(secret: &str) -> &str {
    let runs = secret.split(|c: char| !c.is_ascii_alphanumeric());
    runs.max_by_key(|run| run.len()).unwrap_or_default()
}

fn may_hide_anchor(text: &[u8]) -> bool {
    let hides = |escape: Escape| {
        matches!(escape.decoded(), [b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'\\' | b'%'])
    };
    let json = ASCII_ESCAPE.find_iter(text).filter_map(|at| Encoding::Json.escape_at(text, at));
    let percent = memchr_iter(b'%', text).filter_map(|at| Encoding::Percent.escape_at(text, at));
    json.chain(percent).any(hides)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    fn everyday_escapes_stay_on_the_fast_path() {
        let sieve = Sieve::new(&["sk-live/4f9a1c77"]);
        let text = br#""a\n\"b\" \u003cp\u003e \u00e9 \/ C:\\ 100% ?q=a%20b%2Fc%3D sk-live""#;
        assert!(!sieve.may_hold_secret(text));
    }
}
