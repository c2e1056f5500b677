//! Keeps the credentials that are typed on a command line out of `mcp.json`.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use crate::config::{Error, Settings, trust};
use crate::files;
use crate::template::{Syntax, Template, credentials_in, credentials_in_address, looks_generated};

/// The owner-only files of one server's entry. They are in the state folder, because people keep
/// their config folder and their projects in git.
pub struct Vault {
    folder: PathBuf,
    credentials: Vec<String>,
}

impl Vault {
    /// For the server `name` in the configuration file `file`.
    pub fn new(settings: &Settings, file: &Path, name: &str) -> Self {
        let of_file = &trust::digest(&file.to_string_lossy())[..12];
        let secrets = settings.environment.current_folder.join(&settings.state_dir).join("secrets");
        Self { folder: secrets.join(format!("{name}-{of_file}")), credentials: Vec::new() }
    }

    /// A header's or a variable's value, with a reference in the place of each literal credential.
    pub fn hide_value(&mut self, name: &str, value: &str) -> String {
        let mut credentials = credentials_in(name, value);
        credentials.extend(looks_generated(value).then(|| value.to_owned()));
        self.hide(value, credentials)
    }

    /// The same for the server's URL.
    pub fn hide_address(&mut self, url: &str) -> String {
        self.hide(url, credentials_in_address(url))
    }

    /// The same for an argument, where a long word is more likely a version or an ID.
    pub fn hide_word(&mut self, label: &str, word: &str) -> String {
        self.hide(word, credentials_in(label, word))
    }

    /// A reference to the whole of `value`, which is then never read as a template.
    pub fn keep(&mut self, value: &str) -> String {
        self.replace(value, &[value.to_owned()])
    }

    fn hide(&mut self, text: &str, mut credentials: Vec<String>) -> String {
        let syntax = Syntax { bare: true, ..Syntax::default() };
        let is_literal = |text: &str| {
            Template::parse(text, syntax, Path::new("")).is_ok_and(|it| it.as_literal().is_some())
        };
        credentials.retain(|it| is_literal(it) && it.parse::<bool>().is_err());
        credentials.sort_by_key(|credential| Reverse(credential.len()));
        self.replace(text, &credentials)
    }

    fn replace(&mut self, text: &str, credentials: &[String]) -> String {
        let Some((credential, rest)) = credentials.split_first() else { return text.to_owned() };
        let pieces: Vec<_> =
            text.split(credential).map(|piece| self.replace(piece, rest)).collect();
        if pieces.len() > 1 {
            self.credentials.push(credential.clone());
        }
        pieces.join(&format!("{{file:{}}}", self.file(self.credentials.len()).display()))
    }

    fn file(&self, number: usize) -> PathBuf {
        self.folder.join(number.to_string())
    }

    /// Writes the files, and returns their folder if there are any.
    pub fn save(&self) -> Result<Option<&Path>, Error> {
        for (credential, number) in self.credentials.iter().zip(1..) {
            let (file, line) = (self.file(number), format!("{credential}\n"));
            files::create_private_folder(&self.folder)
                .and_then(|()| files::replace(&file, line.as_bytes(), files::OWNER_ONLY))
                .map_err(|error| Error::unwritable(&file, &error))?;
        }
        Ok((!self.credentials.is_empty()).then_some(&self.folder))
    }

    pub fn delete(self) -> Result<(), Error> {
        match std::fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(Error::unwritable(&self.folder, &error))
            }
            _ => Ok(()),
        }
    }
}
