//! The files of a server that may be running, as of one moment.
//!
//! A server writes a txn to its log before a snapshot or the progress record counts on the txn. So a
//! capture takes the record first, then the snapshots, and the logs last.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;

use super::disk::HeldFile;
use super::error::Result;
use super::files::{ACCEPTED_EPOCH, CURRENT_EPOCH, Capture, Files, PROGRESS, parent};
use super::log_format::LogReader;

/// After this many attempts the last one stands, so a busy server cannot keep a tool waiting.
const ATTEMPTS: usize = 10;
/// Long enough for a write, or a purge, to take its next step.
const PAUSE: Duration = Duration::from_millis(20);

impl Files {
    /// From now on these files read the same, whatever a server appends, renames or purges.
    pub fn captured(self) -> Result<Self> {
        let mut attempts = 1;
        loop {
            let before = self.history_paths()?;
            let capture = self.capture()?;
            self.disk.pause(PAUSE);
            // Half way through a purge the logs have gaps, and a truncation outdates the progress record.
            let after = self.history_paths()?;
            let has_only_grown = before.in_use.iter().all(|path| after.in_use.binary_search(path).is_ok());
            if has_only_grown && before.set_aside == after.set_aside || attempts == ATTEMPTS {
                return Ok(self.with_capture(capture));
            }
            attempts += 1;
        }
    }

    fn history_paths(&self) -> Result<HistoryPaths> {
        let mut in_use =
            Vec::from_iter(self.snapshots()?.into_iter().chain(self.logs()?).map(|file| file.path));
        in_use.sort();
        let mut set_aside = Vec::from_iter(self.rounds()?.into_values().flatten());
        set_aside.sort();
        Ok(HistoryPaths { in_use, set_aside })
    }

    /// A file that cannot be held is left out. Its reader then meets the error, and can name the file.
    fn capture(&self) -> Result<Capture> {
        let mut held = BTreeMap::new();
        for path in [PROGRESS, ACCEPTED_EPOCH, CURRENT_EPOCH].map(|name| self.snapshot_dir.join(name)) {
            held.extend(self.disk.read(&path).ok().map(|bytes| (path, copy(bytes))));
        }
        // ZooKeeper writes a snapshot in place. The bytes that it adds later may need later logs.
        let mut snapshots = settled(|| self.snapshots())?;
        snapshots.reverse();
        snapshots.retain(|snapshot| self.hold(&snapshot.path, &mut held));
        let mut logs = settled(|| self.logs())?;
        logs.reverse();
        logs.retain(|log| self.hold(&log.path, &mut held));
        // A log is begun only once the log before it is complete.
        if let Some(newest) = logs.first()
            && let Ok(bytes) = self.read_growing_log(&newest.path)
        {
            held.insert(newest.path.clone(), copy(bytes));
        }
        snapshots.reverse();
        logs.reverse();
        Ok(Capture { snapshots, logs, held })
    }

    /// False if the file has gone since the listing. A dangling link has not.
    fn hold(&self, path: &Path, held: &mut BTreeMap<PathBuf, HeldFile>) -> bool {
        match self.disk.hold(path) {
            Ok(file) => {
                held.extend(file.map(|file| (path.into(), file)));
                true
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let is_listed = |names: Vec<String>| names.iter().any(|name| path.ends_with(name));
                self.list(parent(path)).is_ok_and(is_listed)
            }
            Err(_) => true,
        }
    }

    /// A copy that overtakes the writer has zeros or half a record, and then later records. Such a
    /// copy is cut where a second copy has a sound record. Damage is the same in both, and stays.
    fn read_growing_log(&self, path: &Path) -> Result<Bytes> {
        let first = self.read_copy(path)?;
        let breaks = LogReader::past_header(path, &first).breaks();
        let mut latest = first.clone();
        for _ in (0..ATTEMPTS).take_while(|_| !breaks.is_empty()) {
            self.disk.pause(PAUSE);
            let Ok(again) = self.read_copy(path) else { break };
            let reader = LogReader::past_header(path, &again);
            if let Some(&end) = breaks.iter().find(|&&offset| reader.has_record_at(offset)) {
                return Ok(first.slice(..end));
            }
            if again == latest {
                break;
            }
            latest = again;
        }
        Ok(first)
    }
}

struct HistoryPaths {
    in_use: Vec<PathBuf>,
    set_aside: Vec<PathBuf>,
}

fn copy(bytes: Bytes) -> HeldFile {
    Box::new(move || Ok(bytes.clone()))
}

/// A listing that is made while files are added may have a later file, and lack an earlier one.
fn settled<T: PartialEq>(list: impl Fn() -> Result<Vec<T>>) -> Result<Vec<T>> {
    let mut listed = list()?;
    for _ in 0..ATTEMPTS {
        let again = list()?;
        if again.starts_with(&listed) {
            break;
        }
        listed = again;
    }
    Ok(listed)
}
