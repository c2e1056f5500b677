//! Finds a set of secrets in text or JSON, however they are spelled, and replaces them.

use std::borrow::Cow;
use std::iter;
use std::ops::Range;

use memchr::memmem::Finder;
use memchr::{memchr, memchr2};

use super::escapes::Encoding;
use super::sieve::Sieve;

/// What stands in for a secret.
pub const REDACTED: &str = "[redacted]";

/// How many encodings may lie on top of each other: enough for a link in a link, in JSON in JSON.
const LAYERS: usize = 4;

type Spans = Vec<Range<usize>>;

#[derive(Default)]
pub struct Redactor {
    sieve: Sieve,
    needles: Vec<Finder<'static>>,
}

impl Redactor {
    pub(super) fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let secrets: Vec<_> = secrets.into_iter().collect();
        let mut needles = Vec::new();
        for secret in &secrets {
            needles.push(Finder::new(secret).into_owned());
            // Forms write a space as `+`, which percent-decoding leaves alone.
            if secret.contains(' ') {
                needles.push(Finder::new(&secret.replace(' ', "+")).into_owned());
            }
        }
        Self { sieve: Sieve::new(&secrets), needles }
    }

    /// `text` without its secrets, borrowed if it had none.
    pub fn redact_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match replace(text.as_bytes(), &self.find(text.as_bytes(), LAYERS)) {
            Some((clean, _)) => Cow::Owned(String::from_utf8_lossy(&clean).into_owned()),
            None => Cow::Borrowed(text),
        }
    }

    /// The JSON without its secrets, and how many it had; or `None` if it had none.
    /// `json` must be valid. Only the insides of strings change, so the result is valid too. Several
    /// documents may follow each other.
    pub fn redact_json(&self, json: &[u8]) -> Option<(Vec<u8>, usize)> {
        if !self.sieve.may_hold_secret(json) {
            return None;
        }
        let mut found = Spans::new();
        for string in strings(json) {
            let (offset, inside) = (string.start, &json[string]);
            let mut spans = self.find(inside, LAYERS);
            Encoding::Json.widen(inside, &mut spans);
            found.extend(spans.iter().map(|span| offset + span.start..offset + span.end));
        }
        replace(json, &merge(found))
    }

    /// Where `text` spells a secret, under at most `layers` encodings. Sorted and disjoint.
    fn find(&self, text: &[u8], layers: usize) -> Spans {
        let mut found = Spans::new();
        if !self.sieve.may_hold_secret(text) {
            return found;
        }
        for needle in &self.needles {
            found.extend(needle.find_iter(text).map(|start| start..start + needle.needle().len()));
        }
        // A secret may itself hold `\n` or `%41`, so each order of decoding is searched at each step.
        for encoding in [Encoding::Json, Encoding::Percent] {
            if layers > 0
                && let Some(decoded) = encoding.decode(text)
            {
                let mut spans = self.find(&decoded, layers - 1);
                encoding.locate(text, &mut spans);
                found.append(&mut spans);
            }
        }
        merge(found)
    }
}

/// The inside of each string of `json`, keys included.
fn strings(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut position = 0;
    iter::from_fn(move || {
        let start = position + memchr(b'"', json.get(position..)?)? + 1;
        let mut end = start;
        loop {
            end += memchr2(b'"', b'\\', json.get(end..)?)?;
            if json[end] == b'"' {
                position = end + 1;
                return Some(start..end);
            }
            end += 2;
        }
    })
}

/// Sorts `spans` and joins those that overlap.
fn merge(mut spans: Spans) -> Spans {
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    spans
}

fn replace(text: &[u8], spans: &[Range<usize>]) -> Option<(Vec<u8>, usize)> {
    let rest = &text[spans.last()?.end..];
    let mut clean = Vec::with_capacity(text.len());
    let mut copied = 0;
    for span in spans {
        clean.extend_from_slice(&text[copied..span.start]);
        clean.extend_from_slice(REDACTED.as_bytes());
        copied = span.end;
    }
    clean.extend_from_slice(rest);
    Some((clean, spans.len()))
}

#[cfg(test)]
mod tests;
