//! The snapshots and logs of a backup, as their names describe them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use proto::Zxid;
use storage::{LOG_HEADER_LEN, leading_records};

use crate::tools::object_store::ObjectStore;

/// A longer log is never merged again.
const SMALL_LOG_BYTES: u64 = 4 << 20;
const MERGED_LOG_BYTES: u64 = 15 << 20;
/// The newest logs are merged when there are this many of a like size.
pub const MERGE_COUNT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoredSnapshot {
    pub zxid: Zxid,
    /// When the server took it, or the time of its last txn if the leader's clock made that later.
    pub time_ms: i64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredLog {
    /// It has every txn above this, up to `last`.
    pub after: Zxid,
    pub first: Zxid,
    pub last: Zxid,
    pub bytes: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DamagedLog(String);

impl StoredSnapshot {
    pub fn name(&self) -> String {
        format!("snapshot.{:x}.{}", self.zxid.0, self.time_ms)
    }

    fn parse(name: &str, bytes: u64) -> Option<Self> {
        let (zxid, time) = name.strip_prefix("snapshot.")?.split_once('.')?;
        Some(Self { zxid: Zxid::from_hex(zxid)?, time_ms: time.parse().ok()?, bytes })
            .filter(|it| it.name() == name)
    }
}

impl StoredLog {
    pub fn name(&self) -> String {
        format!("log.{:x}.{:x}-{:x}", self.first.0, self.after.0, self.last.0)
    }

    fn parse(name: &str, bytes: u64) -> Option<Self> {
        let mut zxids = name.strip_prefix("log.")?.split(['.', '-']).map(Zxid::from_hex);
        let log = Self { first: zxids.next()??, after: zxids.next()??, last: zxids.next()??, bytes };
        Some(log).filter(|log| log.name() == name && log.after < log.first && log.first <= log.last)
    }

    /// Its records, without the header. `None` if the log has gone since the listing.
    pub fn read(&self, store: &ObjectStore) -> Result<Option<Vec<u8>>> {
        let name = self.name();
        let Some(mut records) = store.get(&name)? else { return Ok(None) };
        records.drain(..LOG_HEADER_LEN.min(records.len()));
        let last = leading_records(&records).last();
        let is_whole = last.is_some_and(|last| last.zxid == self.last && last.end() == records.len());
        let offset = LOG_HEADER_LEN + last.map_or(0, |last| last.end());
        ensure!(is_whole, DamagedLog(format!("{name} in {store} is damaged at offset {offset}")));
        Ok(Some(records))
    }

    pub fn require(&self, store: &ObjectStore) -> Result<Vec<u8>> {
        self.read(store)?.with_context(|| format!("{} has gone from {store}", self.name()))
    }
}

#[derive(Default, PartialEq)]
pub struct Catalog {
    /// Oldest first.
    pub snapshots: Vec<StoredSnapshot>,
    /// Oldest first, without those in `covered`.
    pub logs: Vec<StoredLog>,
    /// Logs whose txns are all in another, as a merge or a repeated write leaves them.
    pub covered: Vec<StoredLog>,
}

impl Catalog {
    pub fn read(store: &ObjectStore) -> Result<Self> {
        Ok(Self::of(&store.list()?))
    }

    fn of(objects: &[(String, u64)]) -> Self {
        let mut catalog = Self::default();
        catalog
            .snapshots
            .extend(objects.iter().filter_map(|(name, bytes)| StoredSnapshot::parse(name, *bytes)));
        catalog.snapshots.sort();
        let mut logs =
            Vec::from_iter(objects.iter().filter_map(|(name, bytes)| StoredLog::parse(name, *bytes)));
        logs.sort_by_key(|log| (log.after, std::cmp::Reverse(log.last)));
        for log in logs {
            let is_covered = catalog.logs.last().is_some_and(|earlier| earlier.last >= log.last);
            if is_covered { catalog.covered.push(log) } else { catalog.logs.push(log) }
        }
        catalog
    }

    /// The log that has the txn after `zxid`.
    pub fn log_after(&self, zxid: Zxid) -> Option<&StoredLog> {
        self.logs.get(self.logs.partition_point(|log| log.last <= zxid)).filter(|log| log.after <= zxid)
    }

    /// The logs that go on from `zxid` without a gap.
    pub fn chain_after(&self, zxid: Zxid) -> impl Iterator<Item = &StoredLog> {
        std::iter::successors(self.log_after(zxid), |log| self.log_after(log.last))
    }

    pub fn reach_from(&self, zxid: Zxid) -> Zxid {
        self.chain_after(zxid).last().map_or(zxid, |log| log.last)
    }

    /// The names of what no moment from `cutoff_ms` on needs, snapshots first. A snapshot above `reached`
    /// supersedes nothing, since the logs up to it are yet to come.
    pub fn expired(&self, cutoff_ms: i64, reached: Zxid) -> Vec<String> {
        let is_base = |snapshot: &StoredSnapshot| snapshot.time_ms <= cutoff_ms && snapshot.zxid <= reached;
        let Some(index) = self.snapshots.iter().rposition(is_base) else { return Vec::new() };
        let logs = self.logs.iter().filter(|log| log.last <= self.snapshots[index].zxid);
        self.snapshots[..index].iter().map(StoredSnapshot::name).chain(logs.map(StoredLog::name)).collect()
    }

    /// Ranges of `logs` that should each become one log.
    pub fn merges(&self) -> Vec<Range<usize>> {
        let (mut merges, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (index, log) in self.logs.iter().enumerate() {
            bytes += log.bytes;
            let Some(next) = self.logs.get(index + 1) else { break };
            // A log that reached across snapshots would keep expired txns.
            let later = self.snapshots.partition_point(|snapshot| snapshot.zxid <= log.after);
            let ends_at_snapshot =
                self.snapshots.get(later).is_some_and(|snapshot| snapshot.zxid <= log.last);
            let is_large =
                log.bytes.max(next.bytes) > SMALL_LOG_BYTES || bytes + next.bytes > MERGED_LOG_BYTES;
            if next.after > log.last || ends_at_snapshot || is_large {
                merges.push(start..index + 1);
                (start, bytes) = (index + 1, 0);
            }
        }
        // Among the newest, a log waits until as much has come after it. So a txn is copied only a few times.
        while self.logs.get(start).is_some_and(|log| log.bytes > bytes - log.bytes) {
            bytes -= self.logs[start].bytes;
            start += 1;
        }
        merges.extend(Some(start..self.logs.len()).filter(|newest| newest.len() >= MERGE_COUNT));
        merges.retain(|range| range.len() > 1);
        merges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(after: i64, last: i64, bytes: u64) -> (String, u64) {
        (StoredLog { after: Zxid(after), first: Zxid(after + 1), last: Zxid(last), bytes }.name(), bytes)
    }

    fn snapshot(zxid: i64, time_ms: i64) -> (String, u64) {
        (StoredSnapshot { zxid: Zxid(zxid), time_ms, bytes: 1 }.name(), 1)
    }

    #[test]
    fn a_chain_passes_overlaps_and_stops_at_a_gap() {
        let other = ("log.5".into(), 1);
        let catalog =
            Catalog::of(&[log(0, 4, 1), log(0, 2, 1), log(2, 4, 1), log(3, 7, 1), log(8, 9, 1), other]);
        assert_eq!((catalog.logs.len(), catalog.covered.len()), (3, 2));
        assert_eq!([1, 7, 8].map(|zxid| catalog.reach_from(Zxid(zxid)).0), [7, 7, 9]);
    }

    #[test]
    fn only_what_an_old_enough_snapshot_supersedes_expires() {
        let objects =
            [snapshot(0, 100), snapshot(5, 200), snapshot(9, 300), log(0, 3, 1), log(3, 6, 1), log(6, 8, 1)];
        let catalog = Catalog::of(&objects);
        assert!(catalog.expired(99, Zxid(8)).is_empty() && catalog.expired(199, Zxid(8)).is_empty());
        for cutoff in [200, 1000] {
            assert_eq!(catalog.expired(cutoff, Zxid(8)), [objects[0].0.clone(), objects[3].0.clone()]);
        }
    }

    #[test]
    fn merging_keeps_the_logs_few_and_copies_little() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut catalog, mut written, mut copied) = (Catalog::default(), 0, 0);
        for zxid in 1..30_000 {
            let bytes = random.u64(100..4000);
            written += bytes;
            catalog.logs.push(StoredLog {
                after: Zxid(zxid - 1),
                first: Zxid(zxid),
                last: Zxid(zxid),
                bytes,
            });
            for range in catalog.merges().into_iter().rev() {
                let parts = &catalog.logs[range.clone()];
                let bytes = parts.iter().map(|log| log.bytes).sum();
                let merged = StoredLog { last: parts[parts.len() - 1].last, bytes, ..parts[0] };
                catalog.logs.splice(range, [merged]);
                copied += bytes;
            }
            assert!(catalog.logs.len() < 2 * MERGE_COUNT + (2 * written / SMALL_LOG_BYTES) as usize);
        }
        assert_eq!(catalog.reach_from(Zxid::ZERO), Zxid(29_999));
        assert!(copied < 8 * written);
    }
}
