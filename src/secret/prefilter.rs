//! A quick proof that a text holds no secret, in any spelling.
//!
//! JSON and URL encoders leave ASCII letters and digits alone. So each secret's longest run of them,
//! its anchor, appears as it is in almost every spelling. Base64 has anchors of its own. One search
//! for all anchors clears most texts without decoding them. An anchor can hide only behind an escape
//! of a letter, of a digit, or of a character that starts another escape. Those escapes are rare, and
//! are looked for too.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use memchr::{memchr, memmem::Finder};

use super::base64;
use super::escapes::{Encoding, Escape};
use super::patterns::Patterns;

/// A shorter part of a secret, or of its base64, would turn up in too many texts.
const MIN_PART: usize = 8;

static ASCII_ESCAPE: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r"\u00"));

/// How each percent escape that can hide an anchor begins. Binary data has too many bare `%` to stop at.
static PERCENT_ESCAPES: LazyLock<Patterns> =
    LazyLock::new(|| Patterns::new(["%25", "%3", "%4", "%5", "%6", "%7"].map(Into::into).into()));

/// The anchors of a set of secrets.
pub(super) struct Prefilter {
    /// No spelling of a secret is shorter than the secret, and most names and numbers are.
    min_length: usize,
    anchors: Patterns,
    /// The anchors from this index on are base64.
    first_encoded: usize,
}

impl Prefilter {
    pub(super) fn new(secrets: &[&str]) -> Self {
        let plain: BTreeSet<_> = secrets.iter().map(|it| longest_run(it, "").to_owned()).collect();
        let encoded: BTreeSet<_> = secrets.iter().flat_map(|it| encoded_anchors(it)).collect();
        Self {
            min_length: secrets.iter().map(|secret| secret.len()).min().unwrap_or(usize::MAX),
            first_encoded: plain.len(),
            anchors: Patterns::new(plain.into_iter().chain(encoded).collect()),
        }
    }

    pub(super) fn may_hold_secret(&self, text: &[u8]) -> bool {
        text.len() >= self.min_length
            && (self.anchors.any(text, |_, _| true) || may_hide_anchor(text))
    }

    /// Whether `text`, as it stands, may hold a secret in base64.
    pub(super) fn may_hold_base64(&self, text: &[u8]) -> bool {
        self.anchors.any(text, |anchor, _| anchor >= self.first_encoded)
    }
}

/// The longest run of ASCII letters, digits and the characters in `also`.
fn longest_run<'a>(text: &'a str, also: &str) -> &'a str {
    let runs = text.split(|c: char| !c.is_ascii_alphanumeric() && !also.contains(c));
    runs.max_by_key(|run| run.len()).unwrap_or_default()
}

fn encoded_anchors(secret: &str) -> Vec<String> {
    // The encoded file may itself be JSON or hold a URL, with the rest of the secret escaped.
    let unescaped = Some(longest_run(secret, "-_.")).filter(|run| run.len() >= MIN_PART);
    let mut anchors = Vec::new();
    for spelling in base64::spellings(unescaped.unwrap_or(secret).as_bytes()) {
        let run = longest_run(&spelling, "");
        let run = &run[run.len().saturating_sub(base64::MIN_LINE)..];
        // Where base64 is wrapped into lines, one of the halves stays whole.
        match run.split_at(run.len() / 2) {
            (front, back) if front.len() >= MIN_PART => {
                anchors.extend([front, back].map(Into::into))
            }
            _ => anchors.push(run.to_owned()),
        }
    }
    anchors
}

fn may_hide_anchor(text: &[u8]) -> bool {
    let hides = |escape: Escape| {
        matches!(escape.decoded(), [b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'\\' | b'%'])
    };
    let mut json = ASCII_ESCAPE.find_iter(text).filter_map(|at| Encoding::Json.escape_at(text, at));
    let has_percent_escape = |text| {
        PERCENT_ESCAPES.any(text, |_, at| Encoding::Percent.escape_at(text, at).is_some_and(hides))
    };
    json.any(hides) || memchr(b'%', text).is_some_and(|first| has_percent_escape(&text[first..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_escapes_that_can_hide_an_anchor_are_found() {
        for (byte, padding) in (0..=u8::MAX).flat_map(|byte| [(byte, 0), (byte, 100)]) {
            let hides = byte.is_ascii_alphanumeric() || b"\\%".contains(&byte);
            for escape in [format!("%{byte:02x}"), format!("%{byte:02X}"), format!(r"\u{byte:04x}")]
            {
                let text = " ".repeat(padding) + &escape;
                assert_eq!(may_hide_anchor(text.as_bytes()), hides, "{escape}");
            }
        }
    }

    #[test]
    fn everyday_escapes_and_base64_stay_on_the_fast_path() {
        let prefilter = Prefilter::new(&["sk-live/4f9a1c77"]);
        let text = br#""a\n\"b\" \u003cp\u003e \u00e9 \/ C:\\ 100% ?q=a%20b%2Fc%3D sk-live aGk=""#;
        assert!(!prefilter.may_hold_secret(text));
    }
}
