//! The secret type and the process's one redactor.
//!
//! Whoever learns a credential registers it here. Whatever leaves the process, for the agent or for a
//! log, passes through [`redactor`] first.

mod escapes;
mod redactor;
mod registry;
mod sieve;

use std::fmt;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};
use subtle::ConstantTimeEq;

pub use redactor::{REDACTED, Redactor};
pub use registry::{redact_text, redactor, register, register_token};

/// A credential. It cannot be printed by accident, and making one registers it for redaction.
#[derive(Clone)]
pub struct Secret(SecretString);

impl Secret {
    /// A credential that is redacted for as long as the process lives.
    pub fn new(value: impl Into<String>) -> Self {
        let value = value.into();
        register(&value);
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}

/// Takes the same time wherever two values of one length differ.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose().as_bytes().ct_eq(other.expose().as_bytes()).into()
    }
}

impl Eq for Secret {}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_from_debug_output_and_from_text() {
        let secret = Secret::new("sk-made-4f9a1c77");
        assert_eq!(format!("{secret:?}"), "[redacted]");
        assert_eq!(redact_text(&format!("sent {}.", secret.expose())), "sent [redacted].");
    }
}
