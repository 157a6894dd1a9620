//! The members that a backup may read from.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use crate::tools::admin_client::http::AdminClient;

type Reach<'a> = &'a (dyn Fn(usize) -> Result<AdminClient> + Sync);

pub struct Servers<'a> {
    pub(super) count: usize,
    /// Called for each use, since a local server may not be there yet.
    reach: Reach<'a>,
    current: AtomicUsize,
}

impl<'a> Servers<'a> {
    pub fn new(count: usize, reach: Reach<'a>) -> Self {
        Self { count, reach, current: 0.into() }
    }

    pub(super) fn current(&self) -> Result<AdminClient> {
        (self.reach)(self.current.load(Relaxed) % self.count)
    }

    pub(super) fn move_on(&self) {
        self.current.fetch_add(1, Relaxed);
    }

    /// Sets a server's `ringkeeper_backup_age_seconds`. Without a time, only makes sure that it has one.
    pub(super) fn report(&self, index: usize, complete_until_ms: Option<i64>) -> Result<()> {
        let query = complete_until_ms.map(|time| format!("?complete_until_ms={time}")).unwrap_or_default();
        (self.reach)(index)?.for_streams().post(&format!("backup_progress{query}")).map(drop)
    }
}
