//! What can go wrong between valetkey and a server.

use std::time::Duration;

use http::StatusCode;

use crate::mcp::{Message, code};
use crate::template::Unavailable;
use crate::{buffer, credentials, secret};

/// Each reads on from the server's name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Misconfigured(#[from] Unavailable),
    #[error(transparent)]
    Credentials(#[from] credentials::Error),
    /// Nothing was sent.
    #[error("{0}")]
    Unreachable(String),
    #[error("it is slow to start, and has not answered yet; try again shortly")]
    StillStarting,
    #[error("it is slow to list its tools, which will follow")]
    SlowToList,
    /// The server turned the request away unread, or had ended before it.
    #[error("it has dropped the session; try again")]
    SessionGone,
    #[error("it answered HTTP {status}{detail}")]
    Rejected { status: StatusCode, detail: String, answer: Option<Message> },
    /// A JSON-RPC error to a request of valetkey's own.
    #[error("it answered {method} with error {code}: {message}")]
    Refused { method: String, code: i64, message: String },
    #[error("it timed out after {0:?} of silence; if it needs longer, raise its timeout")]
    Silent(Duration),
    #[error("its answer cannot be read: {0}")]
    Unreadable(String),
    #[error("{0}")]
    Lost(String),
}

impl Fault {
    pub fn refused(method: &str, answer: &Message) -> Self {
        let Some(error) = answer.error() else {
            return Self::Unreadable(format!("the result of {method} is not an object"));
        };
        Self::Refused {
            method: method.to_owned(),
            code: answer.error_code().unwrap_or_default(),
            message: excerpt(error.get_str("message").unwrap_or_default().as_bytes()),
        }
    }

    pub fn may_have_run(&self) -> bool {
        match self {
            Self::Rejected { status, .. } => status.is_server_error(),
            Self::Silent(_) | Self::Unreadable(_) | Self::Lost(_) => true,
            _ => false,
        }
    }

    /// Whether the server is there, but does not take this kind of request. A 401 or 5xx says nothing of that.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Rejected { status, .. } => {
                status.is_client_error() && !matches!(status.as_u16(), 401 | 403 | 408 | 429)
            }
            Self::Refused { .. } | Self::Unreadable(_) => true,
            _ => false,
        }
    }

    /// Whether both are HTTP errors for one reason: the same words, or the same modern error.
    pub fn is_same_rejection(&self, other: &Self) -> bool {
        let is_modern =
            matches!(self.code(), Some(code::HEADER_MISMATCH | code::UNSUPPORTED_VERSION));
        matches!((self, other), (Self::Rejected { .. }, Self::Rejected { .. }))
            && self.code() == other.code()
            && (is_modern || self.to_string() == other.to_string())
    }

    pub fn code(&self) -> Option<i64> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Rejected { answer, .. } => answer.as_ref()?.error_code(),
            _ => None,
        }
    }

    pub fn is_method_not_found(&self) -> bool {
        self.code() == Some(code::METHOD_NOT_FOUND)
    }

    pub fn needs_sign_in(&self) -> bool {
        matches!(self, Self::Credentials(error) if error.needs_sign_in())
    }

    /// Whether any other call would fail too.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Misconfigured(_) | Self::Unreachable(_)) || self.needs_sign_in()
    }
}

impl From<buffer::Error> for Fault {
    fn from(error: buffer::Error) -> Self {
        match error {
            buffer::Error::Broken(_) => Self::Lost(error.to_string()),
            buffer::Error::TooLarge(_) => {
                Self::Unreadable(format!("{error} (VALETKEY_MAX_REPLY_BYTES)"))
            }
            buffer::Error::Full => {
                Self::Unreadable(format!("{error} (VALETKEY_MAX_BUFFERED_BYTES)"))
            }
        }
    }
}

/// The start of a server's text. Secrets go first, because half of one would not be found later.
pub fn excerpt(text: &[u8]) -> String {
    secret::redact_text(&String::from_utf8_lossy(text)).trim().chars().take(300).collect()
}
