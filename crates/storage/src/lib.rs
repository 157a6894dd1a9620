//! The log, snapshots, epochs, recovery and purging, in ZooKeeper's formats, over a disk that tests
//! can replace. [`open`] recovers and gives a [`Store`], whose driver carries out its [`LogWrite`]s
//! and [`Job`]s. Tools read the same files through [`Files`].

#![forbid(unsafe_code)]

mod appender;
mod background;
mod capture;
mod compression;
mod disk;
mod error;
mod examine;
mod files;
mod job;
mod log_format;
mod paced_writer;
mod patch;
mod progress;
mod progress_record;
mod purge;
mod recovery;
mod replay;
mod room;
mod set_aside;
mod settings;
#[cfg(any(test, feature = "sim-disk"))]
mod sim_disk;
mod snapshot;
mod snapshot_policy;
mod store;
#[cfg(test)]
mod tests;
mod truncate;
mod way_back;

pub use appender::LogWrite;
pub use compression::Compression;
pub use disk::{Access, Disk, DiskFile, HeldFile, LockedDir, Metadata, Timing};
pub use error::{Damage, StorageError};
pub use examine::{Examined, examine};
pub use files::{Files, HistoryFile, PurgedFile};
pub use job::{Job, JobDone, Lane};
pub use log_format::{
    LOG_HEADER_LEN, LogReader, LogRecord, LogTail, claimed_record_len, file_header, leading_records,
};
pub use purge::{ManualPurge, purge_stopped};
pub use recovery::{overrule_loss, request_refill};
pub use replay::{LoadTimes, LoadedHistory};
pub use settings::Settings;
#[cfg(any(test, feature = "sim-disk"))]
pub use sim_disk::SimDisk;
pub use snapshot::{SealCheck, Snapshot, SnapshotFormat, load_snapshot, write_snapshot};
pub use store::{LogExtent, PROGRESS_INTERVAL, StorageStats, Store, open};
