//! How a call ended, in valetkey's words and in OpenTelemetry's.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// The tool ran and answered with `isError`.
    ToolError,
    /// valetkey refused the call.
    Denied,
    Error,
    Cancelled,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolError => "tool_error",
            Self::Denied => "denied",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
        }
    }

    /// The `error.type` of a call that has no JSON-RPC error code to give instead.
    pub(super) fn error_type(self) -> Option<&'static str> {
        match self {
            Self::Ok => None,
            Self::Error => Some("_OTHER"),
            Self::ToolError | Self::Denied | Self::Cancelled => Some(self.as_str()),
        }
    }
}
