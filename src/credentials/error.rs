//! Why a server's credentials cannot be had, in words for whoever can fix it.

use std::fmt::Display;

use crate::secret;
use crate::template::Unavailable;

/// A cause and its fix, with no secret in them.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Only a person can help.
    SignIn,
    /// The issuer no longer accepts this grant or client.
    Disowned,
    /// Somebody else has replaced the file that was to be written.
    Overtaken,
    Other,
}

impl Error {
    pub(super) fn new(message: impl AsRef<str>) -> Self {
        Self::of(Kind::Other, message)
    }

    pub(super) fn of(kind: Kind, message: impl AsRef<str>) -> Self {
        Self { message: secret::redact_text(message.as_ref()).into_owned(), kind }
    }

    pub(super) fn sign_in(server: &str, cause: impl Display) -> Self {
        Self::of(Kind::SignIn, format!("{cause}; run `valetkey auth {server}`"))
    }

    pub(super) fn kind(&self) -> Kind {
        self.kind
    }

    /// Whether `valetkey auth` is the fix.
    pub fn needs_sign_in(&self) -> bool {
        self.kind == Kind::SignIn
    }
}

impl From<Unavailable> for Error {
    fn from(unavailable: Unavailable) -> Self {
        Self::new(unavailable.to_string())
    }
}

/// A server's words, made fit for a message: quoted, short, and without control characters.
pub(super) fn quote(text: &str) -> String {
    const LONGEST: usize = 300;
    // Redacted first, because a secret that is cut in half is no longer found.
    let text: String = secret::redact_text(text).chars().take(LONGEST).collect();
    format!("{text:?}")
}

/// An address without the parts that may hold a credential.
pub(super) fn shown(url: &url::Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
