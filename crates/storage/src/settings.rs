//! What an operator can say about the files.

use std::path::PathBuf;

use state::tree;

use super::{Compression, SnapshotFormat};

/// Sizes are in bytes, although ZooKeeper's keys count KiB.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `dataDir`: snapshots, epochs and markers, under `version-2`.
    pub data_dir: PathBuf,
    /// `dataLogDir`: logs, under `version-2`.
    pub log_dir: PathBuf,
    /// A member of an ensemble keeps epoch files, and can be refilled by its peers.
    pub ensemble: bool,
    /// `forceSync`
    pub force_sync: bool,
    /// `preAllocSize`
    pub pre_alloc_bytes: u64,
    /// `txnLogSizeLimitInKb`
    pub log_size_limit_bytes: Option<u64>,
    /// `snapCount`
    pub snap_count: u64,
    /// `snapSizeLimitInKb`
    pub snap_size_limit_bytes: Option<u64>,
    /// `snapshot.compression.method`
    pub compression: Compression,
    /// `digest.enabled`
    pub digest_enabled: bool,
    /// `serializeLastProcessedZxid.enabled`
    pub serialize_last_zxid: bool,
    /// `autopurge.snapRetainCount`
    pub snap_retain_count: usize,
    /// `ringkeeper.purgeWhenShort`
    pub purges_when_short: bool,
    /// `snapshot.trust.empty`
    pub trust_empty_snapshot: bool,
    /// `datadir.autocreate`
    pub datadir_autocreate: bool,
    /// `db.autocreate`
    pub db_autocreate: bool,
    /// `testingonly.initialZxid`: where the counter of each epoch starts.
    pub initial_counter: u32,
    /// `commitLogCount`: the most txns that recovery hands back for peers.
    pub recent_txns: usize,
    /// The most bytes that those txns may hold together.
    pub recent_bytes: usize,
    pub tree: tree::TreeOptions,
    /// Random. Decides when snapshots fall due, and the id of a history that a standalone server begins.
    pub seed: u64,
}

impl Settings {
    /// ZooKeeper's defaults, for a standalone server. A server must also set `seed`.
    pub fn new(data_dir: impl Into<PathBuf>, log_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            log_dir: log_dir.into(),
            ensemble: false,
            force_sync: true,
            pre_alloc_bytes: 64 << 20,
            log_size_limit_bytes: None,
            snap_count: 100_000,
            snap_size_limit_bytes: Some(4 << 30),
            compression: Compression::None,
            digest_enabled: true,
            serialize_last_zxid: true,
            snap_retain_count: 3,
            purges_when_short: true,
            trust_empty_snapshot: false,
            datadir_autocreate: true,
            db_autocreate: true,
            initial_counter: 0,
            recent_txns: 500,
            recent_bytes: 64 << 20,
            tree: tree::TreeOptions::default(),
            seed: 0,
        }
    }

    pub fn snapshot_format(&self) -> SnapshotFormat {
        SnapshotFormat {
            compression: self.compression,
            with_digest: self.digest_enabled,
            with_last_zxid: self.serialize_last_zxid,
        }
    }

    /// The length at which a log is full.
    pub(super) fn log_capacity(&self) -> u64 {
        self.pre_alloc_bytes.min(self.log_size_limit_bytes.unwrap_or(u64::MAX))
    }
}
