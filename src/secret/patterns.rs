//! A search for many strings at once, whose cost does not depend on how many long ones there are.
//!
//! Most credentials are long. A match of a long pattern must cover one of the words that are sampled
//! at a fixed stride, so only those words are looked up. Short patterns go to a SIMD search,
//! unless there are many.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;

use aho_corasick::Span;
use aho_corasick::packed::{Config, MatchKind, Searcher};

/// The bytes in one sample.
const WORD: usize = 8;
/// Below this length, the stride would be too small to beat the SIMD search.
const MIN_LONG_PATTERN: usize = 16;
/// A larger stride saves little time, and each step of it costs an entry for each pattern.
const MAX_STRIDE: usize = 16;
/// This many samples share one check of the text's length.
const SAMPLES_PER_BLOCK: usize = 8;
/// The SIMD search loses its edge with more patterns than this.
const PATTERNS_PER_SEARCH: usize = 32;
/// Past this many short patterns, sampling at a small stride beats one SIMD search after another.
const MAX_SHORT_PATTERNS: usize = 4 * PATTERNS_PER_SEARCH;
/// With this many bits for each entry, at most 3% of the samples get past the bit set by chance.
const BITS_PER_ENTRY: usize = 32;
const MIN_BITS: usize = 1 << 15;

/// A set of strings to search for. A search that finds none allocates nothing.
pub(super) struct Patterns {
    patterns: Vec<String>,
    /// The long patterns, and apart from them any short ones that are sampled too.
    sampled: Vec<WordIndex>,
    short: Vec<Group>,
}

/// The words at the end of each long pattern. Tokens often begin alike, and seldom end alike.
struct WordIndex {
    stride: usize,
    /// One bit for each word's hash.
    bits: Vec<u64>,
    /// Sorted by word.
    entries: Vec<Entry>,
}

struct Entry {
    word: u64,
    pattern: usize,
    offset: usize,
}

/// Short patterns that are searched for together.
struct Group {
    /// Indexes of the patterns, longest first.
    members: Vec<usize>,
    /// `None` for an empty pattern, or on a CPU without SIMD.
    searcher: Option<Searcher>,
}

impl Patterns {
    pub(super) fn new(patterns: Vec<String>) -> Self {
        let (long, mut short): (Vec<_>, Vec<_>) =
            (0..patterns.len()).partition(|&index| patterns[index].len() >= MIN_LONG_PATTERN);
        let is_crowded = short.len() > MAX_SHORT_PATTERNS;
        let medium = short.extract_if(.., |&mut index| is_crowded && patterns[index].len() >= WORD);
        let sampled = [long, medium.collect()].into_iter().filter(|members| !members.is_empty());
        let sampled = sampled.map(|members| WordIndex::new(&patterns, &members)).collect();
        // A search is only as selective as its shortest pattern, so the shortest go together.
        short.sort_by_key(|&index| std::cmp::Reverse(patterns[index].len()));
        let group = |members: &[usize]| {
            let mut builder = Config::new().match_kind(MatchKind::LeftmostFirst).builder();
            let searcher = builder.extend(members.iter().map(|&index| &patterns[index])).build();
            Group { members: members.to_vec(), searcher }
        };
        let short = short.chunks(PATTERNS_PER_SEARCH).map(group).collect();
        Self { sampled, short, patterns }
    }

    pub(super) fn get(&self, index: usize) -> &str {
        &self.patterns[index]
    }

    /// Each pattern's index and where it is in `text`, in no order. Matches may overlap, and one that
    /// lies within another may be left out.
    pub(super) fn matches(&self, text: &[u8]) -> Vec<(usize, Range<usize>)> {
        let mut found = Vec::new();
        _ = self.try_for_each(text, |pattern, start| {
            found.push((pattern, start..start + self.patterns[pattern].len()));
            Continue(())
        });
        found
    }

    /// Whether `is_wanted` holds for some pattern in `text`, given its index and its start.
    pub(super) fn any(&self, text: &[u8], is_wanted: impl Fn(usize, usize) -> bool) -> bool {
        let check =
            |pattern, start| if is_wanted(pattern, start) { Break(()) } else { Continue(()) };
        self.try_for_each(text, check).is_break()
    }

    fn try_for_each(
        &self,
        text: &[u8],
        mut visit: impl FnMut(usize, usize) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        for index in &self.sampled {
            let mut from = 0;
            while let Some((position, word)) = index.next_sample(text, from) {
                for (pattern, start) in index.candidates(position, word) {
                    if text[start..].starts_with(self.patterns[pattern].as_bytes()) {
                        visit(pattern, start)?;
                    }
                }
                from = position + index.stride;
            }
        }
        for group in &self.short {
            let mut from = 0;
            while let Some((pattern, start)) = group.find(&self.patterns, text, from) {
                visit(pattern, start)?;
                from = start + 1;
            }
        }
        Continue(())
    }
}

impl WordIndex {
    fn new(patterns: &[String], members: &[usize]) -> Self {
        let strides = members.iter().map(|&pattern| patterns[pattern].len() - WORD + 1);
        let stride = strides.fold(MAX_STRIDE, usize::min);
        let mut entries = Vec::with_capacity(members.len() * stride);
        for &pattern in members {
            let words = patterns[pattern].as_bytes().array_windows::<WORD>().enumerate();
            entries.extend(words.rev().take(stride).map(|(offset, word)| Entry {
                word: u64::from_le_bytes(*word),
                pattern,
                offset,
            }));
        }
        entries.sort_unstable_by_key(|entry| entry.word);
        let size = (entries.len() * BITS_PER_ENTRY).next_power_of_two().max(MIN_BITS);
        let mut bits = vec![0; size / 64];
        for entry in &entries {
            let (slot, bit) = bit_of(entry.word, &bits);
            bits[slot] |= bit;
        }
        Self { stride, bits, entries }
    }

    /// The patterns that hold `word`, each with where it would start if that word is at `position`.
    fn candidates(&self, position: usize, word: u64) -> impl Iterator<Item = (usize, usize)> {
        let first = self.entries.partition_point(|entry| entry.word < word);
        let same = self.entries[first..].iter().take_while(move |entry| entry.word == word);
        same.filter_map(move |entry| Some((entry.pattern, position.checked_sub(entry.offset)?)))
    }

    /// The first sample from `position` on whose bit is set. A clean reply spends its time here.
    #[inline(never)]
    fn next_sample(&self, text: &[u8], mut position: usize) -> Option<(usize, u64)> {
        // Told that the stride is small and that there are bits, the compiler checks no index in a block.
        let stride = self.stride.min(MAX_STRIDE);
        let bits = Some(&self.bits[..]).filter(|bits| !bits.is_empty())?;
        let is_set = |word: &[u8; WORD]| {
            let (slot, bit) = bit_of(u64::from_le_bytes(*word), bits);
            bits[slot] & bit != 0
        };
        let is_clear = |block: &[u8; SAMPLES_PER_BLOCK * MAX_STRIDE]| {
            !(0..SAMPLES_PER_BLOCK)
                .any(|nth| block[nth * stride..].first_chunk().is_some_and(is_set))
        };
        while text.get(position..)?.first_chunk().is_some_and(is_clear) {
            position += SAMPLES_PER_BLOCK * stride;
        }
        loop {
            let word = text.get(position..)?.first_chunk()?;
            if is_set(word) {
                return Some((position, u64::from_le_bytes(*word)));
            }
            position += stride;
        }
    }
}

/// The slot in `bits`, whose length is a power of two, and the bit in it that stand for `word`.
fn bit_of(word: u64, bits: &[u64]) -> (usize, u64) {
    let hash = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> 38) as usize & (bits.len() - 1), 1 << (hash >> 58))
}

impl Group {
    /// The first pattern at or after `from`, and its start.
    fn find(&self, patterns: &[String], text: &[u8], from: usize) -> Option<(usize, usize)> {
        let Some(searcher) = &self.searcher else {
            return (from..text.len()).find_map(|start| {
                let is_here =
                    |index: &usize| text[start..].starts_with(patterns[*index].as_bytes());
                Some((self.members.iter().copied().find(is_here)?, start))
            });
        };
        let found = searcher.find_in(text, Span::from(from..text.len()))?;
        Some((self.members[found.pattern().as_usize()], found.start()))
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn the_matches_cover_what_a_naive_search_covers() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [40; 300].into_iter().chain([600; 3]) {
            let mut word = |lengths: Range<usize>| -> String {
                (0..rng.usize(lengths)).map(|_| rng.char('a'..='c')).collect()
            };
            let patterns: Vec<_> = (0..count).map(|_| word(4..40)).collect();
            let text: String =
                patterns.iter().step_by(7).flat_map(|it| [word(0..20), it.clone()]).collect();

            let mut expected = vec![false; text.len()];
            for (start, pattern) in (0..text.len()).flat_map(|at| iter::repeat(at).zip(&patterns)) {
                if text[start..].starts_with(pattern) {
                    expected[start..start + pattern.len()].fill(true);
                }
            }
            let mut covered = vec![false; text.len()];
            for (index, range) in Patterns::new(patterns.clone()).matches(text.as_bytes()) {
                assert_eq!(text[range.clone()], patterns[index]);
                covered[range].fill(true);
            }
            assert_eq!(covered, expected, "{text}");
        }
    }
}
