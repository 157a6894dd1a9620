//! When a snapshot is taken, and of which view.

use proto::Zxid;
use state::tree::TreeView;

use super::Settings;

/// A tree up to this size is written as often as `snapCount` says.
const SMALL_TREE_BYTES: u64 = 8 << 20;
/// Beyond that, at most this many bytes of snapshot are written for each byte of log.
const SNAPSHOT_BYTES_PER_LOG_BYTE: u64 = 4;

pub(super) struct SnapshotPolicy {
    random: fastrand::Rng,
    snap_count: u64,
    size_limit: u64,
    /// Logged since the last snapshot began.
    txns: u64,
    bytes: u64,
    due_txns: u64,
    due_bytes: u64,
    requested: bool,
    newest: Option<TreeView>,
    /// Fixed once a snapshot is due: a follower's log may never catch up with the newest view.
    chosen: Option<TreeView>,
}

impl SnapshotPolicy {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            random: fastrand::Rng::with_seed(settings.seed),
            snap_count: settings.snap_count.max(2),
            size_limit: settings.snap_size_limit_bytes.unwrap_or(u64::MAX).max(2),
            txns: 0,
            bytes: 0,
            due_txns: 0,
            due_bytes: 0,
            requested: false,
            newest: None,
            chosen: None,
        }
    }

    /// Starts counting towards the next snapshot, with this much logged already.
    pub(super) fn restart(&mut self, txns: u64, bytes: u64) {
        self.txns = txns;
        self.bytes = bytes;
        self.due_txns = self.random.u64(self.snap_count / 2..=self.snap_count);
        self.due_bytes = self.random.u64(self.size_limit / 2..=self.size_limit);
    }

    #[inline]
    pub(super) fn on_appended(&mut self, bytes: u64) {
        self.txns += 1;
        self.bytes += bytes;
    }

    pub(super) fn on_committed(&mut self, view: TreeView) {
        self.newest = Some(view);
    }

    pub(super) fn request(&mut self) {
        self.requested = true;
    }

    pub(super) fn forget_views(&mut self) {
        self.newest = None;
        self.chosen = None;
    }

    /// The view to write now, if one is due and the log is durable through it.
    pub(super) fn take_due(&mut self, logged: Zxid) -> Option<TreeView> {
        if self.chosen.is_none() && self.newest.as_ref().is_some_and(|view| self.is_due(view)) {
            self.chosen = self.newest.clone();
            self.requested = false;
            self.restart(0, 0);
        }
        self.chosen.take_if(|view| view.zxid() <= logged)
    }

    fn is_due(&self, view: &TreeView) -> bool {
        let in_proportion = || {
            let size = view.approximate_snapshot_bytes();
            self.bytes >= size.saturating_sub(SMALL_TREE_BYTES) / SNAPSHOT_BYTES_PER_LOG_BYTE
        };
        self.requested || self.bytes >= self.due_bytes || (self.txns >= self.due_txns && in_proportion())
    }
}
