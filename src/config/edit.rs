//! Changes to `mcp.json` that keep its comments and layout, and survive two commands at once.

mod document;
mod vault;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use self::document::Document;
pub use self::vault::Vault;
use super::settings::Settings;
use super::trust::{Trust, Untrusted};
use super::{Config, Error, read, search};
use crate::files;

const NEW_FILE_MODE: u32 = 0o644;

pub fn user_file(settings: &Settings) -> Result<PathBuf, Error> {
    let missing = || Error::new("there is no home folder to keep mcp.json in; set HOME");
    search::user_file(&settings.environment).ok_or_else(missing)
}

/// The project's own files that exist, the nearest first.
pub fn project_files(settings: &Settings) -> Vec<PathBuf> {
    let folders = settings.environment.project_folders().into_iter();
    folders.map(|folder| folder.join(search::PROJECT_FILE)).filter(|path| path.is_file()).collect()
}

/// The nearest of the project's own files, or else a new one at its root.
pub fn project_file(settings: &Settings) -> PathBuf {
    let at_root = || settings.environment.project_root().join(search::PROJECT_FILE);
    project_files(settings).into_iter().next().unwrap_or_else(at_root)
}

/// A file that is being changed. No other edit of it starts until this one is saved or dropped.
///
/// Opening blocks, and the value cannot cross an `await`.
pub struct Edit<'a> {
    pub document: Document,
    settings: &'a Settings,
    path: PathBuf,
    /// `None` for a file that is new.
    original: Option<String>,
    _lock: File,
}

impl<'a> Edit<'a> {
    pub fn open(settings: &'a Settings, path: &Path) -> Result<Self, Error> {
        // The file itself is replaced by each edit, so the lock is on its folder.
        let lock = || -> io::Result<File> {
            let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
            fs::create_dir_all(folder)?;
            let folder = File::open(folder)?;
            folder.lock().map(|()| folder)
        };
        let lock = lock().map_err(|error| Error::unwritable(path, &error))?;
        let original = search::is_there(path).then(|| read::text(path)).transpose()?;
        let label = path.display().to_string();
        let document = Document::parse_as(&label, original.as_deref().unwrap_or_default())?;
        Ok(Self { document, settings, path: path.to_owned(), original, _lock: lock })
    }

    /// The configuration as it would be with the changes so far, and with this file trusted.
    pub fn preview(&self) -> Result<Config, Error> {
        super::load_with(self.settings, &self.path, &self.document.text())
    }

    /// A file that valetkey creates is trusted, and an edit keeps trust as it was.
    pub fn save(self) -> Result<(), Error> {
        let text = self.document.text();
        if self.original.as_deref().unwrap_or_default() == text {
            return Ok(());
        }
        self.write(&text).map_err(|error| Error::unwritable(&self.path, &error))?;
        let was_trusted =
            |original: &String| Trust::read(self.settings).covers(&self.path, original);
        if self.path.ends_with(search::PROJECT_FILE)
            && self.original.as_ref().is_none_or(was_trusted)
        {
            Untrusted::new(self.path.clone(), &text).trust(self.settings)?;
        }
        Ok(())
    }

    fn write(&self, text: &str) -> io::Result<()> {
        if self.original.is_none() {
            return files::replace(&self.path, text.as_bytes(), NEW_FILE_MODE);
        }
        // A link into a dotfiles repository stays a link.
        let target = self.path.canonicalize()?;
        let mark =
            if fs::read_to_string(&target)?.starts_with('\u{feff}') { "\u{feff}" } else { "" };
        files::replace(
            &target,
            format!("{mark}{text}").as_bytes(),
            target.metadata()?.permissions().mode(),
        )
    }
}
