//! Where a part of the configuration comes from.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The file's path, or a variable's name.
    pub label: String,
    pub path: Option<PathBuf>,
    pub program: Program,
    pub scope: Scope,
}

/// Whose file it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Program {
    Valetkey,
    Matcha,
    OpenCode,
    Claude,
    Cursor,
    Codex,
    Gemini,
    VsCode,
    /// The project's `.mcp.json`, which several programs share.
    McpJson,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Named by a setting, or held in one.
    Given,
    User,
    Project,
    /// The Connectors page's own document.
    Page,
    Suggested,
}

impl Source {
    pub(super) fn file(path: PathBuf, program: Program, scope: Scope) -> Self {
        Self { label: path.display().to_string(), path: Some(path), program, scope }
    }

    pub(super) fn text(label: &str, scope: Scope) -> Self {
        Self { label: label.to_owned(), path: None, program: Program::Valetkey, scope }
    }

    /// Whether its rules are the operator's. Any others can only take away from those.
    pub(super) fn is_operators(&self) -> bool {
        self.program == Program::Valetkey && matches!(self.scope, Scope::Given | Scope::User)
    }
}

impl Program {
    /// In the order of the search.
    pub const IMPORTED: [Self; 8] = [
        Self::Matcha,
        Self::OpenCode,
        Self::Claude,
        Self::Cursor,
        Self::Codex,
        Self::Gemini,
        Self::VsCode,
        Self::McpJson,
    ];

    /// The programs whose files Matcha reads too, and has switches for.
    pub(super) const MATCHA_IMPORTS: [Self; 2] = [Self::Claude, Self::Cursor];

    /// Whether the limits in this program's files reach the servers that `supplier`'s files define.
    pub(super) fn limits(self, supplier: Self) -> bool {
        self == supplier || (self, supplier) == (Self::Claude, Self::McpJson)
    }

    /// Whether one of its files can limit a server that another defines.
    pub(super) fn has_shared_limits(self) -> bool {
        matches!(self, Self::OpenCode | Self::Claude | Self::Codex | Self::Gemini)
    }

    /// The variable that turns the search for its files off.
    pub(super) fn switch(self) -> String {
        format!("VALETKEY_COMPAT_{}", self.to_string().to_uppercase())
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
