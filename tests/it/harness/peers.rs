//! The outside MCP components that `.ci/install/peers-mcp` provides.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{Era, Process, repository};

/// A path under `.peers`, which must exist.
#[track_caller]
pub fn installed(path: &str) -> PathBuf {
    let path = repository(".peers").join(path);
    assert!(path.exists(), "{} is missing: run the scripts in .ci/install", path.display());
    path
}

pub fn node() -> PathBuf {
    installed("node/bin/node")
}

/// The Python that has the MCP SDK.
pub fn python() -> PathBuf {
    installed("mcp/venv/bin/python")
}

/// The script of an npm package's command, such as `mcp-server-filesystem`, to hand to [`node`].
pub fn npm_command(name: &str) -> PathBuf {
    installed("mcp/node_modules/.bin").join(name)
}

/// A file in `tests/peers/mcp`.
pub fn script(name: &str) -> PathBuf {
    assert!(repository("tests/peers/node_modules").exists(), "run .ci/install/peers-mcp");
    repository("tests/peers/mcp").join(name)
}

/// The entry of a local server of one era. It has the tools of `tests/peers/mcp/common.mjs`, and the
/// legacy one those of `server-everything` too.
pub fn local(era: Era) -> Value {
    json!({"type": "local", "command": [node(), server_script(era), "stdio"]})
}

/// A real server on a loopback port.
pub struct Peer {
    pub url: String,
    _process: Process,
}

impl Peer {
    /// The server of [`local`], over Streamable HTTP.
    pub async fn http(era: Era) -> Peer {
        Peer::start(Command::new(node()).arg(server_script(era)).arg("http")).await
    }

    /// The legacy server of [`local`], over the SSE transport.
    pub async fn sse() -> Peer {
        Peer::start(Command::new(node()).arg(server_script(Era::Legacy)).arg("sse")).await
    }

    /// The Python SDK's server for the conformance suite, which speaks both eras.
    pub async fn fixture() -> Peer {
        Peer::start(Command::new(python()).args(["-m", "mcp_everything_server", "--port", "0"]))
            .await
    }

    async fn start(command: &mut Command) -> Peer {
        let mut process = Process::spawn(command.stdin(Stdio::null()));
        let line = process.line("running on http://").await;
        let origin = line.split(' ').find(|word| word.starts_with("http://")).unwrap();
        Peer { url: format!("{origin}/mcp"), _process: process }
    }

    pub fn entry(&self) -> Value {
        json!({"type": "remote", "url": self.url})
    }
}

fn server_script(era: Era) -> PathBuf {
    script(match era {
        Era::Legacy => "legacy-server.mjs",
        Era::Modern => "modern-server.mjs",
    })
}
