//! Counts each key's calls against its budgets, in files that outlast the process.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::files;
use crate::policy::Budget;

const VERSION: u64 = 1;

/// Calls within this fraction of `per` share one entry, so that an account stays small. They count
/// until the last of them is `per` old: never too briefly.
const ENTRIES_PER_PERIOD: u64 = 100;

/// One key's spending. Any number of threads and processes may use it at once.
pub struct Ledger {
    file: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{}", describe_spent(budget, *wait))]
    Spent { budget: Budget, wait: Option<Duration> },
    #[error("its calls cannot be counted in {}: {cause}. Check VALETKEY_STATE_DIR", file.display())]
    Uncounted { file: PathBuf, cause: io::Error },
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
    pub fn of(key_id: &str, state_dir: &Path) -> Self {
        let name = hex::encode(&Sha256::digest(key_id)[..16]);
        Self { file: state_dir.join("budgets").join(name).with_extension("json") }
    }

    /// Whether [`Self::spend`] would succeed now. Blocks.
    pub fn check(&self, budgets: &[Budget], now: SystemTime) -> Result<(), Refusal> {
        self.read().map_err(|cause| self.uncounted(cause))?.spend(budgets, now)
    }

    /// Takes one call from every budget or from none, and returns once that is on disk. Blocks.
    pub fn spend(&self, budgets: &[Budget], now: SystemTime) -> Result<(), Refusal> {
        let _lock = self.lock().map_err(|cause| self.uncounted(cause))?;
        let mut accounts = self.read().map_err(|cause| self.uncounted(cause))?;
        accounts.spend(budgets, now)?;
        self.write(&accounts).map_err(|cause| self.uncounted(cause))
    }

    fn lock(&self) -> io::Result<File> {
        let path = self.file.with_file_name("lock");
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

impl Accounts {
    fn spend(&mut self, budgets: &[Budget], now: SystemTime) -> Result<(), Refusal> {
        let now = milliseconds(now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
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
                return Err(Refusal::Spent { budget: budget.clone(), wait });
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
}

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn describe_spent(budget: &Budget, wait: Option<Duration>) -> String {
    let calls =
        format!("{} call{}", budget.max_calls, if budget.max_calls == 1 { "" } else { "s" });
    let Some((per, wait)) = budget.per.zip(wait) else {
        return format!("its budget of {calls} is used up and does not refill");
    };
    let wait = Duration::from_secs(milliseconds(wait).div_ceil(1000));
    let [per, wait] = [per, wait].map(humantime::format_duration);
    format!("its budget of {calls} per {per} is used up. Try again in {wait}")
}
