//! Which of the projects' files the user has approved, each with the digest of its content.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::settings::Settings;

pub(super) struct Trust(BTreeMap<String, String>);

impl Trust {
    pub fn file(settings: &Settings) -> PathBuf {
        settings.state_dir.join("trust.json")
    }

    /// A record that cannot be read trusts nothing.
    pub fn read(settings: &Settings) -> Self {
        let record = std::fs::read(Self::file(settings)).unwrap_or_default();
        Self(serde_json::from_slice(&record).unwrap_or_default())
    }

    pub fn covers(&self, path: &Path, text: &str) -> bool {
        self.0.get(&*path.to_string_lossy()) == Some(&digest(text))
    }
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
