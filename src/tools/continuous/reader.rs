//! Loads the tree as of a zxid or a time from a backup, whose writer may be running.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use proto::txn::Txn;
use proto::{Epoch, Zxid};
use storage::{leading_records, load_snapshot};

use super::catalog::{Catalog, StoredSnapshot};
use super::manifest;
use super::manifest::{End, Manifest};
use crate::terminal::{progress, text};
use crate::tools::archive::{LoadedTree, StopAt, TREE_OPTIONS};
use crate::tools::object_store::{ObjectStore, Unavailable};

/// A listing that is made during a merge may lack both the old logs and the new one.
const LISTINGS: usize = 3;

pub struct ContinuousBackup {
    store: ObjectStore,
    /// Read before any listing, so all that they promise has been stored.
    ends: Vec<End>,
}

impl ContinuousBackup {
    pub fn is_in(dir: &Path) -> bool {
        dir.join(manifest::NAME).exists()
    }

    pub fn open(store: ObjectStore) -> Result<Self> {
        let manifest = Manifest::read(&store)?;
        let manifest =
            manifest.with_context(|| format!("{store} holds no backup: it has no {}", manifest::NAME))?;
        Ok(Self { store, ends: manifest.ends })
    }

    pub fn last_epoch(&self) -> Result<Epoch> {
        let Catalog { snapshots, logs, .. } = Catalog::read(&self.store)?;
        let stored = snapshots.last().map(|snapshot| snapshot.zxid).max(logs.last().map(|log| log.last));
        Ok(stored.max(self.ends.last().map(|end| end.zxid)).unwrap_or_default().epoch())
    }

    pub fn state_at(&self, stop_at: StopAt) -> Result<LoadedTree> {
        let _spinner = progress::spinner("loading");
        let catalog = Catalog::read(&self.store)?;
        let oldest =
            *catalog.snapshots.first().with_context(|| format!("{} has no snapshot yet", self.store))?;
        let is_early_enough = |snapshot: &&StoredSnapshot| match stop_at {
            StopAt::Latest => true,
            StopAt::Zxid(zxid) => snapshot.zxid <= zxid,
            StopAt::Time(time) => snapshot.time_ms <= time,
        };
        let mut starts = Vec::from_iter(catalog.snapshots.iter().filter(is_early_enough).copied());
        let needed = starts.last().map(|start| start.zxid);
        let mut failure = None;
        while let Some(start) = starts.pop() {
            match self.load(&start) {
                Ok(state) => {
                    let state = self.replay(state, catalog, stop_at)?;
                    let reached = state.tree.zxid();
                    ensure!(Some(reached) >= needed, "the logs after an older snapshot end at {reached}");
                    return Ok(state);
                }
                Err(error) => {
                    tracing::warn!("a snapshot does not load: {error:#}");
                    failure.get_or_insert(error);
                }
            }
        }
        Err(failure.unwrap_or_else(|| {
            anyhow!("the backup begins later, at {} with {}", text::time(oldest.time_ms), oldest.zxid)
        }))
    }

    /// Visits each txn once, from the log that has `from`. A gap is passed over, and so is damage, with a warning.
    pub fn visit_txns(&self, from: Zxid, mut visit: impl FnMut(&Txn<'_>)) -> Result<()> {
        let mut catalog = Catalog::read(&self.store)?;
        let mut reached =
            catalog.logs.iter().rfind(|log| log.first <= from).map_or(Zxid::ZERO, |log| log.after);
        let mut listings = 1;
        while let Some(&log) = catalog.logs.get(catalog.logs.partition_point(|log| log.last <= reached)) {
            let records = match log.read(&self.store) {
                Err(error) if !error.is::<Unavailable>() => {
                    tracing::warn!("{error:#}");
                    Some(Vec::new())
                }
                records => records?,
            };
            let Some(records) = records else {
                ensure!(listings < LISTINGS, "{} has gone from {}", log.name(), self.store);
                (catalog, listings) = (Catalog::read(&self.store)?, listings + 1);
                continue;
            };
            for record in leading_records(&records).filter(|record| record.zxid > reached) {
                visit(
                    &Txn::decode(record.txn)
                        .with_context(|| format!("cannot decode the txn {}", record.zxid))?,
                );
            }
            (reached, listings) = (log.last, 0);
        }
        Ok(())
    }

    fn load(&self, snapshot: &StoredSnapshot) -> Result<LoadedTree> {
        let name = snapshot.name();
        let content = self.store.get(&name)?.with_context(|| format!("{name} has just expired"))?;
        let path = Path::new(&name);
        LoadedTree::of_snapshot(load_snapshot(path, &content, snapshot.zxid, TREE_OPTIONS)?, path)
    }

    fn replay(&self, mut state: LoadedTree, mut catalog: Catalog, stop_at: StopAt) -> Result<LoadedTree> {
        let mut listings = 1;
        loop {
            let reached = state.tree.zxid();
            if matches!(stop_at, StopAt::Zxid(zxid) if zxid == reached) {
                return Ok(state);
            }
            match catalog.log_after(reached).map(|log| log.read(&self.store)).transpose()?.flatten() {
                Some(records) if apply(&mut state, &records, stop_at)? => return Ok(state),
                Some(_) => listings = 0,
                None => match self.check_end(reached, &catalog, stop_at) {
                    // A log that is listed and gone has been merged.
                    verdict
                        if listings == LISTINGS
                            || verdict.is_ok() && catalog.log_after(reached).is_none() =>
                    {
                        return verdict.map(|()| state);
                    }
                    _ => (catalog, listings) = (Catalog::read(&self.store)?, listings + 1),
                },
            }
        }
    }

    /// Whether the state at `reached`, after which no log goes on, is the one that was asked for.
    fn check_end(&self, reached: Zxid, catalog: &Catalog, stop_at: StopAt) -> Result<()> {
        let until = self.ends.iter().filter(|end| end.zxid == reached).map(|end| end.complete_until_ms).max();
        let next = catalog.snapshots.iter().find(|snapshot| snapshot.zxid > reached);
        let at = until.map(|until| format!(" at {}", text::time(until))).unwrap_or_default();
        match (stop_at, next, self.ends.last().filter(|end| end.zxid > reached)) {
            (StopAt::Time(time), ..) if until >= Some(time) => Ok(()),
            (StopAt::Latest, _, None) => Ok(()),
            (_, Some(next), _) => bail!(
                "the backup has a gap there: it stops{at} with {reached}, and goes on at {} with {}",
                text::time(next.time_ms),
                next.zxid
            ),
            (_, None, Some(end)) => bail!(
                "the backup had reached {}, but its logs after {reached} are missing; --to-zxid {reached} takes that state",
                end.zxid
            ),
            (StopAt::Zxid(zxid), ..) => bail!("the backup has no txn {zxid}: it ends{at} with {reached}"),
            (StopAt::Time(_), ..) => {
                bail!(
                    "the backup ends before that time,{at} with {reached}; for that last state, name no time"
                )
            }
        }
    }
}

/// True if the state that was asked for has been reached.
fn apply(state: &mut LoadedTree, records: &[u8], stop_at: StopAt) -> Result<bool> {
    for record in leading_records(records) {
        let reached = state.tree.zxid();
        if record.zxid <= reached {
            continue;
        }
        let txn =
            Txn::decode(record.txn).with_context(|| format!("cannot decode the txn {}", record.zxid))?;
        match stop_at {
            StopAt::Time(time) if txn.header.time > time => return Ok(true),
            StopAt::Zxid(zxid) if zxid == reached => return Ok(true),
            StopAt::Zxid(zxid) if zxid < record.zxid => {
                bail!("the backup has no txn {zxid}; the last one before it is {reached}")
            }
            _ => state.tree.apply(&txn, &mut ()),
        }
        state.replayed_txns += 1;
        if let Some(digest) = txn.digest {
            // A tree that matches now is right, whatever was said of it before.
            state.digest_mismatches =
                if digest == state.tree.digest() { 0 } else { state.digest_mismatches + 1 };
        }
    }
    Ok(false)
}
