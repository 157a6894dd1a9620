//! The log, snapshots, epochs, recovery and purging, in ZooKeeper's formats, over a disk that tests
//! can replace. [`open`] recovers and gives a [`Store`], whose driver carries out its [`LogWrite`]s
//! and [`Job`]s. Tools read the same files through [`Files`].

mod appender;
mod background;
mod command;
mod compression;
mod disk;
mod error;
mod examine;
mod files;
mod history;
mod job;
mod log_format;
mod patch;
mod progress;
mod real_disk;
mod recovery;
mod rewrite;
mod schedule;
mod set_aside;
mod settings;
#[cfg(test)]
mod sim_disk;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod workers;

pub use appender::LogWrite;
pub use command::{Command, Completion, Hole, LogRead, Loss, Recovered, SavedPasswords};
pub use compression::Compression;
pub use disk::{Access, DirLock, Disk, DiskFile, Metadata};
pub use error::{Damage, StorageError};
pub use examine::{Examined, examine};
pub use files::{Files, HistoryFile};
pub use history::History;
pub use job::{Job, JobDone, Lane};
pub use log_format::{LogReader, LogRecord, LogTail};
pub use real_disk::RealDisk;
pub use recovery::{open, overrule_loss, request_refill};
pub use settings::Settings;
#[cfg(test)]
pub use sim_disk::SimDisk;
pub use snapshot::{Snapshot, SnapshotFormat, load_snapshot, write_snapshot};
pub use store::{RECORD_GAP, Stats, Store};
pub use workers::Workers;
