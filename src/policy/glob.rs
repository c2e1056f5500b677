//! Wildcards: `*` stands for any text, `?` for one character, and nothing else is special.
//!
//! Path globbers do not fit: their `?` is one byte, and they cannot tell what is left of a pattern
//! after a server's name, or whether one pattern covers another.

use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Glob(Box<str>);

impl Glob {
    pub fn new(pattern: &str) -> Self {
        Self(pattern.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_literal(&self) -> bool {
        !self.0.contains(is_wildcard)
    }

    pub fn matches(&self, text: &str) -> bool {
        self.matches_with(text, |_| true)
    }

    /// True only if this matches every text that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.matches_with(&other.0, |character| character != '*')
    }

    /// The patterns that the rest of a text must match, one of them, once it has begun with `prefix`.
    pub fn after(&self, prefix: &str) -> Vec<Self> {
        let mut rests = BTreeSet::from([self.as_str()]);
        for character in prefix.chars() {
            rests = rests.into_iter().flat_map(|rest| step(rest, character)).flatten().collect();
        }
        rests.into_iter().map(Self::new).collect()
    }

    /// Only the latest `*` is ever tried again, so the time is at most pattern times text.
    fn matches_with(&self, text: &str, fits_question_mark: impl Fn(char) -> bool) -> bool {
        let (mut pattern, mut text) = (self.0.chars(), text.chars());
        let mut latest_star = None;
        loop {
            let wanted = pattern.next();
            if wanted == Some('*') {
                if pattern.as_str().is_empty() {
                    return true;
                }
                latest_star = Some((pattern.clone(), text.clone()));
                continue;
            }
            match (wanted, text.next()) {
                (None, None) => return true,
                (Some('?'), Some(found)) if fits_question_mark(found) => continue,
                (Some(wanted), Some(found)) if wanted == found => continue,
                _ => {}
            }
            let Some((after_star, unmatched)) = &mut latest_star else { return false };
            if unmatched.next().is_none() {
                return false;
            }
            (pattern, text) = (after_star.clone(), unmatched.clone());
        }
    }
}

/// Which literal characters a text holds, roughly. A pattern cannot match a text that lacks one of
/// its own, so one comparison of these passes over most rules.
#[derive(Clone, Copy, Debug)]
pub(super) struct Characters(u128);

impl Characters {
    pub fn of(text: &str) -> Self {
        let literals = text.chars().filter(|&character| !is_wildcard(character));
        Self(literals.fold(0, |set, character| set | 1 << (u32::from(character) % u128::BITS)))
    }

    /// Those that every one of `globs` needs.
    pub fn common_to(globs: &[Glob]) -> Self {
        Self(globs.iter().fold(u128::MAX, |set, glob| set & Self::of(glob.as_str()).0))
    }

    pub fn include(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }
}

pub(super) fn is_wildcard(character: char) -> bool {
    matches!(character, '*' | '?')
}

/// What can be left of `pattern` after one character: a leading `*` takes it, or what follows does.
fn step(pattern: &str, character: char) -> [Option<&str>; 2] {
    let after_stars = pattern.trim_start_matches('*');
    [pattern.starts_with('*').then_some(pattern), after_stars.strip_prefix(['?', character])]
}

/// A list such as `["*", "!docs"]`. Taking away always wins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GlobList {
    pub(super) given: Vec<Glob>,
    pub(super) taken: Vec<Glob>,
}

impl GlobList {
    pub fn new(entries: &[String]) -> Self {
        let given = entries.iter().filter(|entry| !entry.starts_with('!'));
        let taken = entries.iter().filter_map(|entry| entry.strip_prefix('!'));
        Self {
            given: given.map(|entry| Glob::new(entry)).collect(),
            taken: taken.map(Glob::new).collect(),
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.contains_any(&[name])
    }

    /// Whether one of `names` is given and none is taken.
    pub fn contains_any(&self, names: &[&str]) -> bool {
        let matches = |glob: &Glob| names.iter().any(|name| glob.matches(name));
        self.given.iter().any(matches) && !self.taken.iter().any(matches)
    }
}
