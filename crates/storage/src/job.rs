//! Blocking work that the store hands to its driver.

use std::sync::Arc;

use bytes::Bytes;
use proto::release::WayBack;
use proto::{Epoch, HistoryId, Zxid};
use state::tree::TreeView;
use zab::storage_commands::{Completion, LogRead};

use super::appender::NewLog;
use super::disk::{Access, DiskFile};
use super::error::Result;
use super::files::{Files, HistoryFile, PASSWORDS, REFILLING};
use super::paced_writer::CancelFlag;
use super::purge::ManualPurge;
use super::recovery::Recovery;
use super::room::RoomMade;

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
    pub(super) kind: JobKind,
}

pub struct JobDone {
    pub(super) lane: Lane,
    pub(super) outcome: Result<JobOutcome>,
}

/// What the store writes to the progress record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ProgressUpdate {
    pub durable: Zxid,
    pub committed: Zxid,
    /// Nothing more will be logged.
    pub is_final: bool,
}

pub(super) enum JobKind {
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
    SaveWayBack(WayBack),
    Snapshot(TreeView, CancelFlag),
    Purge { keep: usize, cancel: CancelFlag },
    MakeRoom(CancelFlag),
    ManualPurge { keep: usize, cancel: CancelFlag },
    FillSpare(CancelFlag),
    Record(ProgressUpdate),
    Read(LogRead),
}

pub(super) enum JobOutcome {
    LogStarted(NewLog),
    Completed(Completion),
    Truncated(Zxid),
    /// This snapshot is now the whole history.
    Replaced(HistoryFile),
    Reloaded(Box<Recovery>),
    Snapshot(Option<HistoryFile>),
    Purged(usize),
    RoomMade(RoomMade),
    ManualPurge(ManualPurge),
    Spare(Option<Arc<dyn DiskFile>>),
    Recorded,
}

impl JobKind {
    pub(super) fn lane(&self) -> Lane {
        match self {
            Self::Snapshot(..) | Self::Purge { .. } | Self::MakeRoom(_) | Self::ManualPurge { .. } => {
                Lane::Background
            }
            Self::FillSpare(_) => Lane::Spare,
            Self::Record(_) => Lane::Progress,
            Self::Read(_) => Lane::Read,
            _ => Lane::Ordered,
        }
    }
}

impl Job {
    pub fn lane(&self) -> Lane {
        self.kind.lane()
    }

    /// Blocks.
    pub fn run(self) -> JobDone {
        let (lane, files) = (self.lane(), self.files);
        let done = |()| JobOutcome::Completed(Completion::Done);
        let outcome = match self.kind {
            JobKind::StartLog { first, previous, spare } => {
                files.start_log(first, previous, spare).map(JobOutcome::LogStarted)
            }
            JobKind::AcceptEpoch(epoch) => files.accept_epoch(epoch).map(done),
            JobKind::EnterEpoch { epoch, history, durable } => {
                files.enter_epoch(epoch, history, durable).map(done)
            }
            JobKind::Truncate { keep } => files.truncate(keep).map(JobOutcome::Truncated),
            JobKind::InstallSnapshot(view) => files.install_snapshot(view).map(JobOutcome::Replaced),
            JobKind::MarkLoss => files.prepare_dirs().and_then(|()| files.set_marker(REFILLING)).map(done),
            JobKind::ReplaceHistory(view) => files.replace_history(view).map(JobOutcome::Replaced),
            JobKind::Refilled => files.end_refill().map(done),
            JobKind::Patch { after, txns } => files.patch(after, &txns).map(done),
            JobKind::Reload => files.reload().map(|reloaded| JobOutcome::Reloaded(Box::new(reloaded))),
            JobKind::SavePasswords(bytes) => files
                .replace(PASSWORDS, &bytes, Access::Private)
                .map(|_| JobOutcome::Completed(Completion::PasswordsSaved)),
            JobKind::SaveWayBack(way_back) => {
                files.save_way_back(way_back).map(|()| JobOutcome::Completed(Completion::WayBackSaved))
            }
            JobKind::Snapshot(view, cancel) => files.take_snapshot(view, &cancel).map(JobOutcome::Snapshot),
            JobKind::FillSpare(cancel) => files.fill_spare(&cancel).map(JobOutcome::Spare),
            JobKind::Record(ProgressUpdate { durable, committed, is_final }) => files
                .update_progress(|progress| {
                    progress.advance(durable.max(progress.durable), committed);
                    progress.is_clean = is_final;
                })
                .map(|()| JobOutcome::Recorded),
            // Nothing depends on a purge.
            JobKind::Purge { keep, cancel } => {
                let removed = files.purge(keep, &cancel);
                let removed =
                    removed.inspect_err(|error| tracing::error!("old files were not purged: {error}"));
                Ok(JobOutcome::Purged(removed.map_or(0, |removed| removed.len())))
            }
            JobKind::MakeRoom(cancel) => {
                let made = files
                    .make_room(&cancel)
                    .inspect_err(|error| tracing::error!("no room was made: {error}"));
                Ok(JobOutcome::RoomMade(made.unwrap_or_default()))
            }
            JobKind::ManualPurge { keep, cancel } => {
                Ok(JobOutcome::ManualPurge(files.purge_manually(keep, &cancel)))
            }
            // A purge may have taken a log away meanwhile. The other member then gets a snapshot, or asks a third.
            JobKind::Read(read) => {
                let txns = files.read_consecutive(read.after, read.through, read.bytes_max).unwrap_or_else(
                    |error| {
                        tracing::warn!("the logs were not read for another member: {error}");
                        Vec::new()
                    },
                );
                Ok(JobOutcome::Completed(Completion::Read(read, txns)))
            }
        };
        JobDone { lane, outcome }
    }
}
