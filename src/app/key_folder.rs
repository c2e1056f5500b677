//! The folder from which each agent takes its key and its ready-made settings.
//!
//! A key lasts as long as its file, so a restarted sidecar serves the same agents.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tracing::{error, info, warn};

use super::Sidecar;
use super::reload::LOOK_INTERVAL;
use crate::config::SHORTEST_KEY;
use crate::secret::Secret;
use crate::{files, inbound, launch};

pub struct KeyFolder {
    sidecar: Arc<Sidecar>,
    /// What the agents' settings name as valetkey's address.
    url: String,
    written: BTreeMap<String, Contents>,
}

#[derive(PartialEq)]
struct Contents {
    key: Secret,
    servers: Vec<String>,
}

impl KeyFolder {
    /// Gives each agent its key, and from then on keeps files and keys in step.
    pub fn maintain(sidecar: Arc<Sidecar>, url: String) -> anyhow::Result<()> {
        let mut folder = Self { sidecar, url, written: BTreeMap::new() };
        folder.update_all()?;
        tokio::spawn(async move {
            let mut last_error = None;
            loop {
                tokio::time::sleep(LOOK_INTERVAL).await;
                let error = folder.update_all().err().map(|error| format!("{error:#}"));
                if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                    error!("{error}");
                }
                last_error = error;
            }
        });
        Ok(())
    }

    /// One agent's trouble does not hold up the others.
    fn update_all(&mut self) -> anyhow::Result<()> {
        let agents = self.sidecar.settings.agents.clone();
        agents.iter().map(|agent| self.update(agent)).fold(Ok(()), Result::and)
    }

    fn update(&mut self, agent: &str) -> anyhow::Result<()> {
        let (config, keys) = (self.sidecar.config(), &self.sidecar.door.keys);
        let given = match config.agents.get(agent).and_then(|agent| agent.key.as_ref()) {
            Some(template) => {
                Some(template.expand_secret().with_context(|| format!("the key of {agent}"))?)
            }
            None => self.sidecar.settings.key.clone(),
        };
        let stored = self.stored_key(agent);
        let is_stored = stored.is_some();
        let key = given.clone().or(stored).unwrap_or_else(inbound::new_key);
        ensure!(
            key.expose().len() >= SHORTEST_KEY,
            "the key of {agent} needs {SHORTEST_KEY} characters at least"
        );
        ensure!(
            self.sidecar.settings.admin_key.as_ref() != Some(&key),
            "the key of {agent} equals VALETKEY_ADMIN_KEY, so it could change its rules; use two keys"
        );
        let twin = self.written.iter().find(|(other, it)| *other != agent && it.key == key);
        if let Some((other, _)) = twin {
            anyhow::bail!("{agent} and {other} have the same key; give each its own");
        }

        let mut servers: Vec<_> = config.servers.keys().cloned().collect();
        servers.retain(|server| config.policy.server_access(agent, server).allows());
        let contents = Contents { key, servers };
        let before = self.written.get(agent);
        if before == Some(&contents) && (is_stored || given.is_some()) {
            return Ok(());
        }
        // The key works before its file appears, and the old one ends whether or not that succeeds.
        if before.is_none_or(|before| before.key != contents.key) {
            keys.add(agent, &contents.key);
            if let Some(before) = before {
                keys.revoke(&before.key);
                info!(agent, "replaced the agent's key");
            }
        }
        let written = self.write(agent, &contents).with_context(|| {
            let folder = self.path(agent).display().to_string();
            format!("cannot write to {folder}; set VALETKEY_KEY_DIR to a writable folder")
        });
        self.written.insert(agent.to_owned(), contents);
        match written {
            // An agent whose key was given needs no file.
            Err(error) if given.is_some() => warn!("{error:#}"),
            written => written?,
        }
        Ok(())
    }

    fn stored_key(&self, agent: &str) -> Option<Secret> {
        let text = fs::read_to_string(self.path(agent).join("key")).ok()?;
        let key = text.trim_start_matches('\u{feff}').trim();
        (key.len() >= SHORTEST_KEY && key.bytes().all(|byte| byte.is_ascii_graphic()))
            .then(|| Secret::new(key))
    }

    /// A folder that the operator names is a volume for an agent under another user id. There the
    /// mounts keep agents apart, and not the modes.
    fn write(&self, agent: &str, contents: &Contents) -> io::Result<()> {
        let is_shared = self.sidecar.settings.key_dir_given;
        let (folder_mode, file_mode) =
            if is_shared { (0o755, 0o644) } else { (0o700, files::OWNER_ONLY) };
        let folder = self.path(agent);
        DirBuilder::new().recursive(true).mode(folder_mode).create(&folder)?;
        // The key comes last, so that whoever waits for it finds the rest.
        let settings = launch::ready_made(&self.url, &contents.key, &contents.servers);
        for (name, text) in
            settings.into_iter().chain([("key".into(), contents.key.expose().into())])
        {
            let path = folder.join(name);
            if !fs::read(&path).is_ok_and(|present| present == text.as_bytes()) {
                files::replace_quickly(&path, text.as_bytes(), file_mode)?;
            }
        }
        Ok(())
    }

    fn path(&self, agent: &str) -> PathBuf {
        self.sidecar.settings.key_dir.join(agent)
    }
}
