//! Counts each key's calls against its budgets, in files that outlast the process.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::files;
use crate::mcp::KeyId;
use crate::policy::Budget;

const VERSION: u64 = 1;
const LOCK_FILE: &str = "lock";

/// Calls within this fraction of `per` share one entry, so that an account stays small. They count
/// until the last of them is `per` old: never too briefly.
const ENTRIES_PER_PERIOD: u64 = 100;

/// One key's spending. Any number of threads and processes may use it at once.
pub struct Ledger {
    file: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Spent(Spent),
    #[error("its calls cannot be counted in {}: {cause}. Check VALETKEY_STATE_DIR", file.display())]
    Uncounted { file: PathBuf, cause: io::Error },
}

#[derive(Debug)]
pub struct Spent {
    pub budget: Budget,
    /// Until a call is free again.
    wait: Option<Duration>,
}

#[derive(Default, Serialize, Deserialize)]
struct Accounts {
    version: u64,
    /// By the budget's id, oldest first.
    spent: BTreeMap<String, Vec<Entry>>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    calls: u64,
    last_unix_ms: u64,
}

impl Ledger {
    pub fn of(key: KeyId, folder: &Path) -> Self {
        Self { file: folder.join(format!("{key}.json")) }
    }

    /// Whether [`Self::spend`] would succeed now. Blocks.
    pub fn check(&self, budgets: &[Budget], now: SystemTime) -> Result<(), Refusal> {
        self.read().map_err(|cause| self.uncounted(cause))?.spend(budgets, now)
    }

    /// Takes one call from every budget or from none, and returns once that is on disk. Blocks.
    pub fn spend(&self, budgets: &[Budget], now: SystemTime) -> Result<(), Refusal> {
        self.change(|accounts| accounts.spend(budgets, now))
    }

    /// Gives back a call that was paid for at `then` and did not run. Blocks.
    pub fn refund(&self, budgets: &[Budget], then: SystemTime) -> Result<(), Refusal> {
        self.change(|accounts| {
            budgets.iter().for_each(|budget| accounts.refund(budget, then));
            Ok(())
        })
    }

    fn change(
        &self,
        change: impl FnOnce(&mut Accounts) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let _lock = self.lock().map_err(|cause| self.uncounted(cause))?;
        let mut accounts = self.read().map_err(|cause| self.uncounted(cause))?;
        change(&mut accounts)?;
        self.write(&accounts).map_err(|cause| self.uncounted(cause))
    }

    fn lock(&self) -> io::Result<File> {
        let path = self.file.with_file_name(LOCK_FILE);
        path.parent().map(files::create_private_folder).transpose()?;
        let lock = File::create(path)?;
        lock.lock()?;
        Ok(lock)
    }

    fn read(&self) -> io::Result<Accounts> {
        let accounts = match fs::read(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Accounts { version: VERSION, ..Accounts::default() }
            }
            bytes => serde_json::from_slice(&bytes?)?,
        };
        match accounts.version {
            VERSION => Ok(accounts),
            other => Err(io::Error::other(format!("its version is {other}, not {VERSION}"))),
        }
    }

    fn write(&self, accounts: &Accounts) -> io::Result<()> {
        files::replace(&self.file, &serde_json::to_vec(accounts)?, files::OWNER_ONLY)
    }

    fn uncounted(&self, cause: io::Error) -> Refusal {
        Refusal::Uncounted { file: self.file.clone(), cause }
    }
}

/// Deletes the ledgers in `folder` that have not changed for `age`, as far as it can. Blocks.
pub fn sweep(folder: &Path, age: Duration) {
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        let changed = file.metadata().and_then(|file| file.modified()).ok();
        let is_old = changed.and_then(|at| at.elapsed().ok()).is_some_and(|since| since > age);
        if is_old && file.file_name() != LOCK_FILE {
            _ = fs::remove_file(file.path());
        }
    }
}

impl Accounts {
    fn spend(&mut self, budgets: &[Budget], now: SystemTime) -> Result<(), Refusal> {
        let now = unix_ms(now);
        for budget in budgets {
            let per = budget.per.map_or(u64::MAX, milliseconds);
            let time_left =
                |entry: &Entry| entry.last_unix_ms.saturating_add(per).saturating_sub(now);
            let entries = self.spent.entry(budget.id.to_string()).or_default();
            entries.retain(|entry| time_left(entry) > 0);

            if entries.iter().map(|entry| entry.calls).fold(0, u64::saturating_add)
                >= budget.max_calls
            {
                let wait =
                    budget.per.and(entries.first()).map(time_left).map(Duration::from_millis);
                return Err(Refusal::Spent(Spent { budget: budget.clone(), wait }));
            }
            let slot = |time: u64| time / (per / ENTRIES_PER_PERIOD).max(1);
            match entries.last_mut() {
                Some(last) if slot(last.last_unix_ms) >= slot(now) => {
                    *last =
                        Entry { calls: last.calls + 1, last_unix_ms: last.last_unix_ms.max(now) }
                }
                _ => entries.push(Entry { calls: 1, last_unix_ms: now }),
            }
        }
        Ok(())
    }

    fn refund(&mut self, budget: &Budget, then: SystemTime) {
        let Some(entries) = self.spent.get_mut(&*budget.id) else { return };
        if let Some(entry) = entries.iter_mut().find(|entry| entry.last_unix_ms >= unix_ms(then)) {
            entry.calls = entry.calls.saturating_sub(1);
        }
        entries.retain(|entry| entry.calls > 0);
    }
}

fn unix_ms(time: SystemTime) -> u64 {
    milliseconds(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl fmt::Display for Spent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Budget { max_calls, per, .. } = self.budget;
        write!(f, "its budget of {max_calls} call{}", if max_calls == 1 { "" } else { "s" })?;
        let Some((per, wait)) = per.zip(self.wait) else {
            return write!(f, " is used up and does not refill");
        };
        let wait = Duration::from_secs(milliseconds(wait).div_ceil(1000));
        let [per, wait] = [per, wait].map(humantime::format_duration);
        write!(f, " per {per} is used up. Try again in {wait}")
    }
}
