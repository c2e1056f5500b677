//! A home folder for Gemini CLI in which only `settings.json` differs from the user's.
//!
//! Everything else is a link, so the user's sign-in, history and extensions are there as always.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;
use serde_json::Value;
use tempfile::TempDir;

use crate::files;

const FOLDER: &str = ".gemini";
const SETTINGS: &str = "settings.json";
const SIGN_IN: &str = ".gemini/oauth_creds.json";
/// What else Gemini CLI looks for in a home folder.
const NEIGHBOURS: [&str; 3] = [".agents", ".cache", ".env"];

pub struct StandInHome {
    stand_in: TempDir,
    real: PathBuf,
    was_signed_in: bool,
}

impl StandInHome {
    pub fn create(real: &Path, scratch: &Path, settings: &Value) -> anyhow::Result<Self> {
        let create = || -> io::Result<Self> {
            let stand_in = TempDir::with_prefix_in("gemini-", std::path::absolute(scratch)?)?;
            let was_signed_in = real.join(SIGN_IN).exists();
            let home = Self { stand_in, real: std::path::absolute(real)?, was_signed_in };
            fs::create_dir(home.path().join(FOLDER))?;
            for name in carried(&home.real).chain(NEIGHBOURS.map(PathBuf::from)) {
                if home.real.join(&name).exists() {
                    symlink(home.real.join(&name), home.path().join(&name))?;
                }
            }
            fs::write(home.path().join(FOLDER).join(SETTINGS), format!("{settings:#}\n"))?;
            Ok(home)
        };
        create().with_context(|| format!("cannot write Gemini's settings in {}", scratch.display()))
    }

    pub fn path(&self) -> &Path {
        self.stand_in.path()
    }

    /// Copies what Gemini CLI has created, such as a first sign-in, to where it meant to put it.
    fn hand_back(&self) -> io::Result<()> {
        for name in carried(self.path()).filter(|name| !self.path().join(name).is_symlink()) {
            files::create_private_folder(&self.real.join(FOLDER))?;
            copy_into_place(&self.path().join(&name), &self.real.join(&name))?;
        }
        // Signing out has removed only the link.
        let link = self.path().join(SIGN_IN);
        if self.was_signed_in
            && self.path().join(FOLDER).is_dir()
            && link.symlink_metadata().is_err()
        {
            fs::remove_file(self.real.join(SIGN_IN))?;
        }
        Ok(())
    }
}

impl Drop for StandInHome {
    fn drop(&mut self) {
        if let Err(error) = self.hand_back() {
            self.stand_in.disable_cleanup(true);
            let (from, to) = (self.path().display(), self.real.display());
            let text = format!("Gemini's new files stay in {from}, as {to} refused them: {error}");
            _ = writeln!(io::stderr(), "valetkey: {text}");
        }
    }
}

/// What the `.gemini` in `home` holds besides settings, as paths within `home`.
fn carried(home: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let names = fs::read_dir(home.join(FOLDER)).into_iter().flatten().flatten();
    let names = names.map(|entry| entry.file_name());
    let names = names.filter(|name| !name.to_string_lossy().starts_with(SETTINGS));
    names.map(|name| Path::new(FOLDER).join(name))
}

/// Folders are merged, since another run may have made the same one meanwhile.
fn copy_into_place(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_symlink() {
        return if to.is_symlink() { Ok(()) } else { symlink(fs::read_link(from)?, to) };
    }
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    files::create_private_folder(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        copy_into_place(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}
