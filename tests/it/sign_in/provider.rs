//! The real `oidc-provider`, with a real MCP server behind it that has `read_notes` and `delete_notes`.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::harness::{Process, client, peers, repository};

pub struct Provider {
    /// The MCP server's.
    pub url: String,
    pub issuer: String,
    _process: Process,
}

impl Provider {
    pub async fn start() -> Provider {
        Provider::trusting(None).await
    }

    /// With the client `by-key`, whose public key this is.
    pub async fn trusting(public_key: Option<&str>) -> Provider {
        let mut command = Command::new(peers::node());
        command.arg(script("provider.mjs")).args(public_key).stdin(Stdio::null());
        let mut process = Process::spawn(&mut command);
        let addresses: Value = serde_json::from_str(&process.line(r#"{"issuer""#).await).unwrap();
        let address = |name: &str| addresses[name].as_str().unwrap().to_owned();
        Provider { url: address("url"), issuer: address("issuer"), _process: process }
    }

    /// Ends the access tokens in use, and returns how many refreshes there have been.
    pub async fn expire(&self) -> usize {
        let response = client().post(self.url.replace("/mcp", "/expire")).send().await.unwrap();
        response.text().await.unwrap().parse().unwrap()
    }
}

/// Logs in and consents, and returns the browser's last address.
pub async fn consent(link: &url::Url) -> String {
    let mut command = Command::new(peers::node());
    Process::run(command.arg(script("browser.mjs")).arg(link.as_str())).await.success()
}

pub fn script(name: &str) -> PathBuf {
    let folder = repository("tests/peers/oauth");
    assert!(folder.join("node_modules").exists(), "run .ci/install/peers-oauth");
    folder.join(name)
}
