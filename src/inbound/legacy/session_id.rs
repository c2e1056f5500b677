//! A session id spells out its session, so that any process with the same keys can serve it.
//!
//! It is the Base64 of a tag, a nonce, the version and the capabilities. The tag is a hash of the rest
//! and of the key, so the id means nothing with another key.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderValue;

use crate::mcp::{Capabilities, Conversation, Json, KeyId, Version};

const NONCE_LENGTH: usize = 12;

pub struct Session {
    pub id: Option<HeaderValue>,
    pub conversation: Conversation,
    pub version: Version,
    pub capabilities: Capabilities,
}

impl Session {
    pub fn begin(key: KeyId, version: Version, capabilities: Capabilities) -> Self {
        let terms = format!("{} {}", version.as_str(), capabilities.as_json());
        let content = [&rand::random::<[u8; NONCE_LENGTH]>(), terms.as_bytes()].concat();
        let conversation = Conversation::of_session(key, &content);
        let id = BASE64_URL_SAFE_NO_PAD.encode([&conversation.to_bytes()[..], &content].concat());
        Self { id: id.try_into().ok(), conversation, version, capabilities }
    }

    pub fn rebuild(key: KeyId, id: &HeaderValue) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(id).ok()?;
        let (tag, content) = bytes.split_first_chunk()?;
        let conversation = Conversation::of_session(key, content);
        if conversation.to_bytes() != *tag {
            return None;
        }
        let (version, capabilities) =
            str::from_utf8(content.get(NONCE_LENGTH..)?).ok()?.split_once(' ')?;
        Some(Self {
            id: Some(id.clone()),
            conversation,
            version: Version::parse_legacy(version)?,
            capabilities: Capabilities::new(&Json::parse(capabilities)?)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_rebuilds_its_session_with_its_own_key_only() {
        let (key, other) = (KeyId::of(b"one"), KeyId::of(b"another"));
        let begun = Session::begin(key, Version::UNNAMED, Capabilities::ALL);
        let id = begun.id.unwrap();

        let rebuilt = Session::rebuild(key, &id).unwrap();
        assert_eq!(rebuilt.conversation, begun.conversation);
        assert_eq!((rebuilt.version, rebuilt.capabilities), (Version::UNNAMED, Capabilities::ALL));
        assert!(Session::rebuild(other, &id).is_none());
    }
}
