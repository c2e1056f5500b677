//! GitHub's description of a private repository holds a token that clones it. The agent must not get that.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::Finder;

/// A GraphQL query could give the token any name, so one that asks for it is refused.
pub(super) const GRAPHQL_FIELD: &str = "tempCloneToken";

/// Inside a JSON string, the quotes would be escaped.
const REST_MEMBER: &[u8] = br#""temp_clone_token""#;

static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(REST_MEMBER));

/// Writes `*` over the token in a JSON reply that passes in chunks.
#[derive(Clone, Copy)]
pub enum CloneTokenMask {
    /// This many bytes of the member's name have just passed.
    Name(usize),
    BeforeColon,
    BeforeValue,
    InValue,
}

impl CloneTokenMask {
    pub const START: Self = Self::Name(0);

    pub fn apply(&mut self, chunk: Bytes) -> Bytes {
        let (mut masked, mut at) = (None, 0);
        while let Some(&byte) = chunk.get(at) {
            *self = match (*self, byte) {
                (Self::Name(seen), _) if byte == REST_MEMBER[seen] => match seen + 1 {
                    all if all == REST_MEMBER.len() => Self::BeforeColon,
                    seen => Self::Name(seen),
                },
                (Self::BeforeColon | Self::BeforeValue, _) if byte.is_ascii_whitespace() => *self,
                (Self::BeforeColon, b':') => Self::BeforeValue,
                (Self::BeforeValue, b'"') => Self::InValue,
                (Self::InValue, b'"') => Self::START,
                (Self::InValue, _) => {
                    masked.get_or_insert_with(|| chunk.to_vec())[at] = b'*';
                    Self::InValue
                }
                _ => Self::Name(usize::from(byte == b'"')),
            };
            at += 1;
            if let Self::Name(0) = self {
                // The name may also begin in the last bytes, and end in the next chunk.
                let rest = &chunk[at..];
                let last_bytes = rest.len().saturating_sub(REST_MEMBER.len());
                at += FINDER.find(rest).unwrap_or(last_bytes);
            }
        }
        masked.map_or(chunk, Bytes::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_token_is_masked_wherever_the_chunks_end() {
        let others =
            r#""a":"temp_clone_token","b":"\"temp_clone_token\":\"x\"","temp_clone_token":null"#;
        let reply = format!(r#"{{{others},"temp_clone_token" : "AB12","c":"d"}}"#);
        for size in 1..=reply.len() {
            let mut mask = CloneTokenMask::START;
            let chunks = reply.as_bytes().chunks(size).map(Bytes::copy_from_slice);
            let masked: Vec<_> = chunks.flat_map(|chunk| mask.apply(chunk)).collect();
            assert_eq!(masked, reply.replace("AB12", "****").as_bytes());
        }
    }
}
