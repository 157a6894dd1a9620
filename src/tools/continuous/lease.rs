//! One writer's hold on a backup. The writer rewrites the manifest every second, and stops if it finds
//! another's name there. Two writers that overlap do no harm, since one name always has the same txns.

use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::catalog::Catalog;
use super::manifest::{End, Manifest};
use crate::admin::history::HistoryName;
use crate::tools::object_store::ObjectStore;

pub const RENEW_INTERVAL: Duration = Duration::from_millis(500);
/// A bucket has no locks, so a writer that has not renewed for this long counts as dead.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error("another backup is writing to {0}; stop it, or choose another destination")]
pub struct SecondWriter(pub String);

pub struct Lease<'a> {
    pub store: &'a ObjectStore,
    /// What the next renewal writes.
    manifest: Mutex<Manifest>,
    stored_end: Mutex<Option<End>>,
}

impl<'a> Lease<'a> {
    /// A folder must be locked already. `history` is the server's.
    pub fn take(store: &'a ObjectStore, history: HistoryName) -> Result<Self> {
        let found = Manifest::read(store)?;
        if matches!(store, ObjectStore::S3(_)) && found.as_ref().is_some_and(|found| found.writer.is_some()) {
            let began = Instant::now();
            while began.elapsed() < SILENCE {
                thread::sleep(RENEW_INTERVAL);
                if Manifest::read(store)? != found {
                    bail!(SecondWriter(store.to_string()));
                }
            }
        }
        let mut manifest = found.unwrap_or(Manifest::new(history));
        if manifest.end().is_none_or(|end| manifest.history.may_become(history, end.zxid)) {
            manifest.history = history;
        }
        // The last writer may have died between its first snapshot and its next renewal.
        if manifest.ends.is_empty()
            && let Some(first) = Catalog::read(store)?.snapshots.first()
        {
            manifest.ends.push(End { zxid: first.zxid, complete_until_ms: first.time_ms });
        }
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        manifest.writer = Some(format!("{host} {:016x}", fastrand::u64(..)));
        manifest.write(store)?;
        Ok(Self { store, stored_end: manifest.end().into(), manifest: manifest.into() })
    }

    pub fn manifest(&self) -> MutexGuard<'_, Manifest> {
        self.manifest.lock().expect("a panic ends the process")
    }

    /// The end that a restore would find.
    pub fn stored_end(&self) -> Option<End> {
        *self.stored_end.lock().expect("a panic ends the process")
    }

    pub fn renew(&self) -> Result<()> {
        self.write(true)
    }

    pub fn release(&self) -> Result<()> {
        self.write(false)
    }

    fn write(&self, goes_on: bool) -> Result<()> {
        if let Some(found) = Manifest::read(self.store)?
            && found.writer != self.manifest().writer
        {
            bail!(SecondWriter(self.store.to_string()));
        }
        self.manifest().renewals += 1;
        let mut manifest = self.manifest().clone();
        manifest.writer.take_if(|_| !goes_on);
        manifest.write(self.store)?;
        *self.stored_end.lock().expect("a panic ends the process") = manifest.end();
        Ok(())
    }
}
