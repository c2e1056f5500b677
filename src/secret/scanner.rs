//! Finds a set of strings in text or JSON, however they are spelled, and replaces them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::iter;
use std::ops::Range;

use memchr::{memchr, memchr2};

use super::base64;
use super::escapes::Encoding;
use super::patterns::Patterns;
use super::prefilter::Prefilter;

/// How many encodings may lie on top of each other: enough for a link in a link, in JSON in JSON.
pub(super) const MAX_LAYERS: usize = 4;

/// Fewer digits turn up inside other numbers by chance, so they count only as a whole number.
const MIN_DIGITS_IN_NUMBER: usize = 12;

/// Strings to find, each with its replacement.
pub(super) struct Scanner {
    prefilter: Prefilter,
    patterns: Patterns,
    replacements: Vec<String>,
}

/// One part of a text that must be replaced.
pub(super) struct Hit {
    pub(super) range: Range<usize>,
    pattern: usize,
    /// What to write where the bare replacement would not be valid: in base64, or for a JSON number.
    rewritten: Option<String>,
}

impl Scanner {
    /// `prefilter` must let every text pass that holds one of the strings.
    pub(super) fn new(
        prefilter: Prefilter,
        entries: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        let (patterns, replacements) = entries.into_iter().unzip();
        Self { prefilter, patterns: Patterns::new(patterns), replacements }
    }

    /// The string that `hit` is a spelling of.
    pub(super) fn pattern(&self, hit: &Hit) -> &str {
        self.patterns.get(hit.pattern)
    }

    /// `text` after the replacements, borrowed if there were none.
    pub(super) fn replace_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.replace(text.as_bytes(), &self.find(text.as_bytes(), MAX_LAYERS)) {
            Some(clean) => Cow::Owned(String::from_utf8_lossy(&clean).into_owned()),
            None => Cow::Borrowed(text),
        }
    }

    /// `text` with its sorted, disjoint `hits` replaced, or `None` if there are none.
    pub(super) fn replace(&self, text: &[u8], hits: &[Hit]) -> Option<Vec<u8>> {
        let rest = &text[hits.last()?.range.end..];
        let mut clean = Vec::with_capacity(text.len());
        let mut copied = 0;
        for Hit { range, pattern, rewritten } in hits {
            clean.extend_from_slice(&text[copied..range.start]);
            let replacement = rewritten.as_ref().unwrap_or(&self.replacements[*pattern]);
            clean.extend_from_slice(replacement.as_bytes());
            copied = range.end;
        }
        clean.extend_from_slice(rest);
        Some(clean)
    }

    /// The hits in the strings and numbers of valid `json`. Sorted and disjoint.
    pub(super) fn find_in_json(&self, json: &[u8]) -> Vec<Hit> {
        let mut found = Vec::new();
        if !self.prefilter.may_hold_secret(json) {
            return found;
        }
        let mut outside = 0;
        for string in strings(json) {
            found.extend(self.find_numbers(json, outside..string.start));
            outside = string.end;
            found.extend(self.find_in_part(json, string));
        }
        found.extend(self.find_numbers(json, outside..json.len()));
        merge(found)
    }

    /// The hits in one `part` of `text`. None starts or ends inside one of JSON's escapes.
    pub(super) fn find_in_part(&self, text: &[u8], part: Range<usize>) -> Vec<Hit> {
        let (offset, inside) = (part.start, &text[part]);
        let mut hits = self.find(inside, MAX_LAYERS);
        if hits.is_empty() {
            return hits;
        }
        Encoding::Json.widen(inside, hits.iter_mut().map(|hit| &mut hit.range));
        for Hit { range, .. } in &mut hits {
            *range = offset + range.start..offset + range.end;
        }
        merge(hits)
    }

    /// The numbers to replace with a string, in a `part` of `json` that holds no string.
    fn find_numbers(&self, json: &[u8], part: Range<usize>) -> Vec<Hit> {
        let is_numeric =
            |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E');
        let (offset, text) = (part.start, &json[part]);
        let mut matches = self.patterns.matches(text);
        matches.sort_unstable_by_key(|(_, range)| (range.start, Reverse(range.end)));
        let (mut hits, mut number) = (Vec::new(), 0..0);
        for (pattern, found) in matches {
            if found.start >= number.end {
                let before = text[..found.start].iter().rev().take_while(is_numeric).count();
                let length = text[found.start..].iter().take_while(is_numeric).count();
                number = found.start - before..found.start + length;
            }
            if found == number || (found.end <= number.end && found.len() >= MIN_DIGITS_IN_NUMBER) {
                let rewritten = Some(format!("\"{}\"", self.replacements[pattern]));
                let range = offset + number.start..offset + number.end;
                hits.push(Hit { range, pattern, rewritten });
            }
        }
        hits
    }

    /// The hits in `text`, under at most `layers` encodings. Sorted and disjoint.
    fn find(&self, text: &[u8], layers: usize) -> Vec<Hit> {
        if !self.prefilter.may_hold_secret(text) {
            return Vec::new();
        }
        let plain = |(pattern, range)| Hit { range, pattern, rewritten: None };
        let mut found: Vec<_> = self.patterns.matches(text).into_iter().map(plain).collect();
        let Some(layers) = layers.checked_sub(1) else { return merge(found) };
        // A secret may itself hold `\n` or `%41`, so each order of decoding is searched at each step.
        for encoding in [Encoding::Json, Encoding::Percent] {
            if let Some(decoded) = encoding.decode(text) {
                let mut hits = self.find(&decoded, layers);
                encoding.locate(text, hits.iter_mut().map(|hit| &mut hit.range));
                found.append(&mut hits);
            }
        }
        if self.prefilter.may_hold_base64(text) {
            let runs =
                base64::runs(text).filter(|it| self.prefilter.may_hold_base64(&text[it.clone()]));
            found.extend(runs.filter_map(|run| self.find_in_base64(text, run, layers)));
        }
        merge(found)
    }

    /// One hit for a whole `run` of base64, which stays base64 of the same text but for the hits in it.
    fn find_in_base64(&self, text: &[u8], run: Range<usize>, layers: usize) -> Option<Hit> {
        // The run may begin with text that is not part of the value, as in a path.
        (run.start..run.end).take(4).find_map(|start| {
            let encoded = &text[start..run.end];
            let decoded = base64::decode(encoded);
            let hits = self.find(&decoded, layers);
            let rewritten = base64::encode_like(encoded, &self.replace(&decoded, &hits)?);
            Some(Hit {
                range: start..run.end,
                pattern: hits[0].pattern,
                rewritten: Some(rewritten),
            })
        })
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

/// Sorts `hits` and joins those that overlap.
fn merge(mut hits: Vec<Hit>) -> Vec<Hit> {
    hits.sort_by_key(|hit| (hit.range.start, Reverse(hit.range.end), hit.pattern));
    hits.dedup_by(|next, kept| {
        let overlaps = next.range.start < kept.range.end;
        // Rewritten base64 could still spell the other hit, so the bare replacement takes both.
        if overlaps && (next.rewritten.is_none() || next.range.end > kept.range.end) {
            kept.rewritten = None;
            kept.range.end = kept.range.end.max(next.range.end);
        }
        overlaps
    });
    hits
}
