//! The names of tools and prompts on the merged endpoint.
//!
//! A name depends on the configured servers alone, so it is the same whichever of them are up.

use std::sync::Arc;

use sha2::{Digest, Sha256};

/// Agents put their own prefix in front, and models take 64 characters.
const LONGEST: usize = 55;
const HASH_LENGTH: usize = 8;
const LONGEST_STEM: usize = LONGEST - HASH_LENGTH - 1;

#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub servers: &'a [Arc<str>],
    pub separator: &'a str,
}

impl Names<'_> {
    pub fn merged(self, server: &str, own_name: &str) -> String {
        let full = [server, self.separator, own_name].concat();
        if self.split(&full).is_some_and(|(index, _)| *self.servers[index] == *server) {
            return full;
        }
        let clean = |c: char| if is_allowed(c) { c } else { '_' };
        let stem: String = full.chars().take(LONGEST_STEM).map(clean).collect();
        let hash = hex::encode(Sha256::digest([server, "/", own_name].concat()));
        format!("{stem}_{}", &hash[..HASH_LENGTH])
    }

    /// The index of the server that a name without a hash belongs to, and the rest of that name.
    /// Of two servers whose names start it, the longer has it.
    pub fn split(self, name: &str) -> Option<(usize, &str)> {
        if name.len() > LONGEST || !name.chars().all(is_allowed) {
            return None;
        }
        let splits = self.servers.iter().enumerate().filter_map(|(index, server)| {
            let rest = name.strip_prefix(&**server)?.strip_prefix(self.separator)?;
            (!rest.is_empty()).then_some((index, rest))
        });
        splits.min_by_key(|(_, rest)| rest.len())
    }

    /// Whether `server` could have produced `name`.
    pub fn may_own(self, server: &str, name: &str) -> bool {
        let prefix = server.bytes().chain(self.separator.bytes()).take(LONGEST_STEM);
        prefix.enumerate().all(|(index, byte)| name.as_bytes().get(index) == Some(&byte))
    }
}

pub fn may_end_in_hash(name: &str) -> bool {
    name.rsplit_once('_').is_some_and(|(_, end)| {
        end.len() == HASH_LENGTH && end.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(servers: &[&str], server: &str, tool: &str) -> String {
        let servers: Vec<Arc<str>> = servers.iter().map(|name| (*name).into()).collect();
        let names = Names { servers: &servers, separator: "_" };
        let name = names.merged(server, tool);
        assert!(name.len() <= LONGEST && name.chars().all(is_allowed), "{name}");
        assert!(names.may_own(server, &name), "{name}");
        name
    }

    #[test]
    fn the_longer_server_name_keeps_a_name_that_two_could_produce() {
        assert_eq!(merged(&["a", "a_b"], "a_b", "c"), "a_b_c");
        assert_eq!(merged(&["a", "a_b"], "a", "c"), "a_c");
        let other = merged(&["a", "a_b"], "a", "b_c");
        assert!(other.starts_with("a_b_c_") && may_end_in_hash(&other), "{other}");
    }

    #[test]
    fn names_that_are_cleaned_or_cut_stay_apart() {
        assert_ne!(merged(&["a"], "a", "b.c"), merged(&["a"], "a", "b/c"));
        let long = "x".repeat(60);
        assert_ne!(merged(&[&long], &long, "1"), merged(&[&long], &long, "2"));
    }
}
