//! Which texts a list such as `["/work/*", "!/work/secrets/*"]` allows.

use percent_encoding::percent_decode_str;
use unicase::UniCase;

use super::Breach;
use crate::policy::glob::{Glob, GlobList};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Allowed {
    list: GlobList,
    taken_in_any_case: Vec<Glob>,
}

impl Allowed {
    pub fn new(patterns: &[String]) -> Self {
        let list = GlobList::new(patterns);
        let taken_in_any_case =
            list.taken.iter().map(|it| Glob::new(&fold_case(it.as_str()))).collect();
        Self { list, taken_in_any_case }
    }

    pub fn check(&self, value: &str) -> Result<(), Breach> {
        if !self.list.contains(value) {
            return Err(Breach::NotAllowed);
        }
        let folded = fold_case(value);
        let plain = plain(value);
        let spellings = [&folded, &plain, plain.trim_end_matches('/')];
        let is_taken = |text| self.taken_in_any_case.iter().any(|glob| glob.matches(text));
        if spellings.into_iter().any(is_taken) {
            return Err(Breach::NotAllowed);
        }
        let is_spelled_out = |glob: &Glob| glob.is_literal() && glob.as_str() == value;
        if plain.split('/').any(is_parent) && !self.list.given.iter().any(is_spelled_out) {
            return Err(Breach::Climbs);
        }
        Ok(())
    }
}

fn fold_case(text: &str) -> String {
    UniCase::new(text).to_folded_case()
}

/// One spelling for the texts that a server is likely to take for the same name, path or address.
fn plain(text: &str) -> String {
    // URL parsers drop tabs and line ends wherever they stand.
    let text = text.trim().replace(['\t', '\r', '\n'], "");
    let text = fold_case(&percent_decode_str(&text).decode_utf8_lossy());
    let mut plain = String::with_capacity(text.len());
    for (position, segment) in text.split_inclusive(['/', '\\']).enumerate() {
        let name = segment.trim_end_matches(['/', '\\']);
        let is_root = name.is_empty() && (position == 0 || position == 1 && plain.ends_with(":/"));
        if is_root || !matches!(name, "" | ".") {
            plain.extend([name, if name == segment { "" } else { "/" }]);
        }
    }
    plain
}

/// In an address, a query, a fragment or a parameter also ends the segment.
fn is_parent(segment: &str) -> bool {
    segment.split(['?', '#', ';']).next() == Some("..")
}
