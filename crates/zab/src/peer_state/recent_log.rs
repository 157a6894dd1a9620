//! The newest txns of the log, in memory. Learners are sent txns from here, each at its own pace.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use bytes::Bytes;
use proto::{ServerId, Zxid};

use crate::settings::LogBudget;

/// A learner that is behind by less than this gets a DIFF.
pub const DIFF_BYTES: u64 = 32 << 20;
/// A learner, or our own disk, that falls this far behind is given up.
pub(crate) const LAG_BYTES_MAX: u64 = 256 << 20;
/// One that is further behind gets a DIFF from the log files if that is no larger than a snapshot,
/// with the snapshot's size taken to be within this range.
pub const LOG_DIFF_BYTES: RangeInclusive<u64> = DIFF_BYTES..=LAG_BYTES_MAX;

impl Default for LogBudget {
    fn default() -> Self {
        Self { diff_bytes: DIFF_BYTES, lag_bytes: LAG_BYTES_MAX }
    }
}

/// Counts entries from the start of the process, so that it survives trimming.
pub(crate) type LogPosition = u64;

pub(crate) struct LogEntry {
    pub zxid: Zxid,
    pub txn: Bytes,
    /// Set on a committed reconfig: who leads after it.
    pub designated: Option<ServerId>,
    bytes_before: u64,
}

#[derive(Default)]
pub(crate) struct RecentLog {
    entries: VecDeque<LogEntry>,
    start: LogPosition,
    /// The point in the history just before the first entry.
    base: Zxid,
    total_bytes: u64,
}

impl RecentLog {
    pub fn starting_after(base: Zxid) -> Self {
        Self { base, ..Self::default() }
    }

    pub fn base(&self) -> Zxid {
        self.base
    }

    pub fn last(&self) -> Zxid {
        self.zxid_before(self.end())
    }

    pub fn start(&self) -> LogPosition {
        self.start
    }

    pub fn end(&self) -> LogPosition {
        self.start + self.entries.len() as u64
    }

    pub fn at(&self, position: LogPosition) -> &LogEntry {
        &self.entries[(position - self.start) as usize]
    }

    pub fn zxid_before(&self, position: LogPosition) -> Zxid {
        if position == self.start { self.base } else { self.at(position - 1).zxid }
    }

    /// Of the first entry above `zxid`.
    pub fn position_after(&self, zxid: Zxid) -> LogPosition {
        // Within the last epoch zxids count up by one, and nearly every question is about that.
        let behind = self.last().0.saturating_sub(zxid.0).max(0) as u64;
        if behind <= self.entries.len() as u64 && self.zxid_before(self.end() - behind) == zxid {
            return self.end() - behind;
        }
        self.start + self.entries.partition_point(|entry| entry.zxid <= zxid) as u64
    }

    pub fn find(&self, zxid: Zxid) -> Option<&LogEntry> {
        let before = self.position_after(zxid).checked_sub(self.start + 1)?;
        self.entries.get(before as usize).filter(|entry| entry.zxid == zxid)
    }

    pub fn bytes_from(&self, position: LogPosition) -> u64 {
        if position >= self.end() { 0 } else { self.total_bytes - self.at(position).bytes_before }
    }

    pub fn bytes_after(&self, zxid: Zxid) -> u64 {
        self.bytes_from(self.position_after(zxid))
    }

    pub fn push(&mut self, zxid: Zxid, txn: Bytes) {
        assert!(zxid > self.last(), "{zxid} is logged after {}", self.last());
        let bytes_before = self.total_bytes;
        self.total_bytes += (txn.len() + size_of::<LogEntry>()) as u64;
        self.entries.push_back(LogEntry { zxid, txn, designated: None, bytes_before });
    }

    pub fn designate(&mut self, zxid: Zxid, leader: ServerId) {
        let index = (self.position_after(zxid) - self.start) as usize;
        if let Some(entry) =
            index.checked_sub(1).map(|index| &mut self.entries[index]).filter(|entry| entry.zxid == zxid)
        {
            entry.designated = Some(leader);
        }
    }

    pub fn truncate(&mut self, keep: Zxid) {
        let end = self.position_after(keep);
        self.total_bytes -= self.bytes_from(end);
        self.entries.truncate((end - self.start) as usize);
    }

    /// Forgets old entries, but none from `needed` on.
    pub fn trim(&mut self, needed: LogPosition, keep_count: usize, budget: LogBudget) {
        while self.start < needed {
            let limit = if self.entries.len() > keep_count { budget.diff_bytes } else { budget.lag_bytes };
            if self.bytes_from(self.start) <= limit {
                return;
            }
            self.base = self.entries.pop_front().expect("it holds bytes").zxid;
            self.start += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_follows_the_budget_but_keeps_what_is_needed() {
        let kept = |needed, keep_count| {
            let mut log = RecentLog::default();
            (1..=10).for_each(|zxid| log.push(Zxid(zxid), vec![0; 10_000].into()));
            log.trim(needed, keep_count, LogBudget { diff_bytes: 25_000, lag_bytes: 55_000 });
            log.end() - log.start()
        };
        assert_eq!([kept(10, 0), kept(10, 500), kept(3, 0)], [2, 5, 7]);
    }
}
