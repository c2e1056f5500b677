//! A folder with one file for each record.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::Access;

use crate::credentials::error::Error;
use crate::{files, template};

/// A blocking wait for a file lock could not be given up, so the lock is tried this often.
const LOCK_POLL: Duration = Duration::from_millis(10);

pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// A folder that does not exist yet is not read-only. One without write bits is, even for root.
    pub fn is_read_only(&self) -> bool {
        fs::metadata(&self.0).is_ok_and(|folder| {
            folder.permissions().readonly()
                || rustix::fs::access(&self.0, Access::WRITE_OK).is_err()
        })
    }

    pub fn describe(&self, file: &str) -> String {
        self.0.join(file).display().to_string()
    }

    pub fn read(&self, file: &str) -> Result<Option<String>, Error> {
        let path = self.0.join(file);
        match template::read_text(&path) {
            Ok(text) => Ok(Some(text)),
            Err(_) if path.try_exists().is_ok_and(|exists| !exists) => Ok(None),
            Err(cause) => Err(Error::new(format!("{} {cause}", path.display()))),
        }
    }

    pub async fn replace(&self, file: &str, text: Option<&str>) -> Result<(), Error> {
        let (folder, path, text) = (self.0.clone(), self.0.join(file), text.map(str::to_owned));
        let writing = tokio::task::spawn_blocking(move || match text {
            Some(text) => files::create_private_folder(&folder)
                .and_then(|()| files::replace(&path, text.as_bytes(), files::OWNER_ONLY)),
            None => fs::remove_file(path),
        });
        let written = writing.await.unwrap_or_else(|error| Err(error.into()));
        written.map_err(|error| self.unwritable(file, &error))
    }

    /// The lock is a file of its own, because a record's file is replaced at each save.
    pub async fn lock(&self, file: &str) -> Result<File, Error> {
        let mut options = File::options();
        options.write(true).create(true).mode(files::OWNER_ONLY);
        let lock = files::create_private_folder(&self.0)
            .and_then(|()| options.open(self.0.join(format!(".{file}.lock"))))
            .map_err(|error| self.unwritable(file, &error))?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(self.unwritable(file, &error)),
            }
        }
    }

    fn unwritable(&self, file: &str, error: &io::Error) -> Error {
        Error::new(format!(
            "{} cannot be written: {error}; user {} needs room and write access in that folder, \
             which VALETKEY_STORE or VALETKEY_STATE_DIR sets",
            self.describe(file),
            rustix::process::geteuid().as_raw(),
        ))
    }
}
