//! Blocking work that the store hands to its driver.

use std::sync::Arc;

use bytes::Bytes;
use proto::{Epoch, HistoryId, Zxid};
use state::tree::TreeView;
use zab::storage_commands::{Completion, LogRead, Recovered};

use super::appender::NewLog;
use super::background::Cancel;
use super::disk::{Access, DiskFile};
use super::error::Result;
use super::files::{Files, HistoryFile, PASSWORDS, REFILLING};
use super::recovery::Position;

/// A store has at most one job out in each lane. Lanes may run in any order, or at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Work that commands wait for.
    Ordered,
    /// Snapshots and purging.
    Background,
    /// Filling the next log with zeros.
    Spare,
    /// Recording how far the history reaches.
    Progress,
    /// Reading logs for other members.
    Read,
}

impl Lane {
    pub const ALL: [Self; 5] = [Self::Ordered, Self::Background, Self::Spare, Self::Progress, Self::Read];
}

pub struct Job {
    pub(super) files: Arc<Files>,
    pub(super) work: Work,
}

pub struct JobDone {
    pub(super) lane: Lane,
    pub(super) outcome: Result<Outcome>,
}

/// How far the history reaches at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reach {
    pub durable: Zxid,
    pub committed: Zxid,
    /// Nothing more will be logged.
    pub is_final: bool,
}

pub(super) enum Work {
    StartLog { first: Zxid, previous: Zxid, spare: Option<Arc<dyn DiskFile>> },
    AcceptEpoch(Epoch),
    EnterEpoch { epoch: Epoch, history: HistoryId, durable: Zxid },
    Truncate { keep: Zxid },
    InstallSnapshot(TreeView),
    MarkLoss,
    ReplaceHistory(TreeView),
    Refilled,
    Patch { after: Zxid, txns: Vec<(Zxid, Bytes)> },
    Reload,
    SavePasswords(Bytes),
    Snapshot(TreeView, Cancel),
    Purge(Cancel),
    FillSpare(Cancel),
    Record(Reach),
    Read(LogRead),
}

pub(super) enum Outcome {
    LogStarted(NewLog),
    Completed(Completion),
    Truncated(Zxid),
    /// This snapshot is now the whole history.
    Replaced(HistoryFile),
    Reloaded(Box<(Recovered, Position)>),
    Snapshot(Option<HistoryFile>),
    Purged(usize),
    Spare(Option<Arc<dyn DiskFile>>),
    Recorded,
}

impl Work {
    pub(super) fn lane(&self) -> Lane {
        match self {
            Self::Snapshot(..) | Self::Purge(_) => Lane::Background,
            Self::FillSpare(_) => Lane::Spare,
            Self::Record(_) => Lane::Progress,
            Self::Read(_) => Lane::Read,
            _ => Lane::Ordered,
        }
    }
}

impl Job {
    pub fn lane(&self) -> Lane {
        self.work.lane()
    }

    /// Blocks.
    pub fn run(self) -> JobDone {
        let (lane, files) = (self.lane(), self.files);
        let done = |()| Outcome::Completed(Completion::Done);
        let outcome = match self.work {
            Work::StartLog { first, previous, spare } => {
                files.start_log(first, previous, spare).map(Outcome::LogStarted)
            }
            Work::AcceptEpoch(epoch) => files.accept_epoch(epoch).map(done),
            Work::EnterEpoch { epoch, history, durable } => {
                files.enter_epoch(epoch, history, durable).map(done)
            }
            Work::Truncate { keep } => files.truncate(keep).map(Outcome::Truncated),
            Work::InstallSnapshot(root) => files.install_snapshot(root).map(Outcome::Replaced),
            Work::MarkLoss => files.prepare_dirs().and_then(|()| files.set_marker(REFILLING)).map(done),
            Work::ReplaceHistory(root) => files.replace_history(root).map(Outcome::Replaced),
            Work::Refilled => files.end_refill().map(done),
            Work::Patch { after, txns } => files.patch(after, &txns).map(done),
            Work::Reload => files.reload().map(|reloaded| Outcome::Reloaded(Box::new(reloaded))),
            Work::SavePasswords(bytes) => files
                .replace(PASSWORDS, &bytes, Access::Private)
                .map(|_| Outcome::Completed(Completion::PasswordsSaved)),
            Work::Snapshot(root, cancel) => files.take_snapshot(root, &cancel).map(Outcome::Snapshot),
            Work::FillSpare(cancel) => files.fill_spare(&cancel).map(Outcome::Spare),
            Work::Record(Reach { durable, committed, is_final }) => files
                .update_progress(|progress| {
                    progress.advance(durable.max(progress.durable), committed);
                    progress.is_clean = is_final;
                })
                .map(|()| Outcome::Recorded),
            // Nothing depends on a purge.
            Work::Purge(cancel) => Ok(Outcome::Purged(files.purge(&cancel).unwrap_or_else(|error| {
                tracing::error!("old files were not purged: {error}");
                0
            }))),
            // A purge may have taken a log away meanwhile. The asker then gets a snapshot, or asks another.
            Work::Read(read) => {
                let txns = files.read_run(read.after, read.through, read.bytes_max).unwrap_or_else(|error| {
                    tracing::warn!("the logs were not read for another member: {error}");
                    Vec::new()
                });
                Ok(Outcome::Completed(Completion::Read(read, txns)))
            }
        };
        JobDone { lane, outcome }
    }
}
