//! Writing snapshots and blank logs, and purging, without getting in the log's way.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use proto::Zxid;
use state::tree::TreeView;

use super::appender::NewLog;
use super::disk::{Access, AlignedBuffer, DiskFile};
use super::error::{IoContext, Result};
use super::files::{Files, HistoryFile, LOG_DRAFT, PurgedFile, SNAPSHOT_DRAFT, SPARE_LOG};
use super::log_format::FILE_HEADER;
use super::paced_writer::{CHUNK_LEN, CancelFlag, Pace, PacedWriter};
use super::snapshot::{PIECE_LEN, SnapshotFormat, is_sealed, write_snapshot};

/// The files that a snapshot makes needless.
pub(super) struct Superseded {
    snapshots: Vec<HistoryFile>,
    logs: Vec<HistoryFile>,
}

impl Superseded {
    pub fn is_empty(&self) -> bool {
        self.snapshots.is_empty() && self.logs.is_empty()
    }
}

impl Files {
    /// Writes and flushes a snapshot under a name that nothing loads. Gives the name that is due to it.
    pub(super) fn draft_snapshot(&self, view: TreeView, pace: Pace<'_>) -> Result<HistoryFile> {
        let (zxid, compression) = (view.zxid(), self.compression()?);
        let path = self.snapshot_dir.join(SNAPSHOT_DRAFT);
        let file = self.disk.create(&path, Access::Cached).io_context("create", &path)?;
        let out = PacedWriter::new(&*self.disk, &*file, pace);
        let format = SnapshotFormat { compression, ..self.settings.snapshot_format() };
        write_snapshot(view, format, BufWriter::with_capacity(PIECE_LEN, out))
            .io_context("write to", &path)?;
        Ok(HistoryFile { zxid, path: self.snapshot_path(zxid, compression) })
    }

    pub(super) fn rename_draft_snapshot(&self, drafted: HistoryFile) -> Result<HistoryFile> {
        self.rename(&self.snapshot_dir.join(SNAPSHOT_DRAFT), &drafted.path).map(|()| drafted)
    }

    /// `None` if it was cancelled or did not fit. The log must be durable through the view.
    pub(super) fn take_snapshot(&self, view: TreeView, cancel: &CancelFlag) -> Result<Option<HistoryFile>> {
        let zxid = view.zxid();
        let drafted = self.draft_snapshot(view, Pace::Throttled(cancel));
        let kept = self.keep_draft(drafted, &self.snapshot_dir.join(SNAPSHOT_DRAFT), cancel)?;
        self.purge_set_aside(None)?;
        let Some(drafted) = kept else { return Ok(None) };
        // Recovery must be able to rebuild the state at the progress record's committed zxid.
        self.update_progress(|progress| progress.advance(progress.durable.max(zxid), zxid))?;
        self.rename_draft_snapshot(drafted).map(Some)
    }

    /// A log full of zeros: a durable write into it changes no metadata, which makes it much quicker.
    pub(super) fn fill_spare(&self, cancel: &CancelFlag) -> Result<Option<Arc<dyn DiskFile>>> {
        let path = self.log_dir.join(SPARE_LOG);
        let capacity = self.settings.log_capacity();
        // A spare must never take the room that the log in use needs.
        if self.disk.free_bytes(&self.log_dir).io_context("measure", &self.log_dir)? / 2 < capacity {
            tracing::warn!("{:?} has no room for a spare log: writes will be slower", self.log_dir);
            return Ok(None);
        }
        self.keep_draft(self.write_blank_log(&path, capacity, Pace::Throttled(cancel)), &path, cancel)
    }

    fn keep_draft<T>(&self, drafted: Result<T>, path: &Path, cancel: &CancelFlag) -> Result<Option<T>> {
        match drafted {
            _ if cancel.is_set() => {}
            Ok(draft) => return Ok(Some(draft)),
            Err(error) if error.is_out_of_space() => tracing::error!("{error}; going on without that file"),
            Err(error) => return Err(error),
        }
        self.remove(path).map(|()| None)
    }

    /// A header and zeros, durable.
    fn write_blank_log(&self, path: &Path, len: u64, pace: Pace<'_>) -> Result<Arc<dyn DiskFile>> {
        let file = self.disk.create(path, Access::Direct).io_context("create", path)?;
        let len = len.max(1).next_multiple_of(file.block_size() as u64);
        let mut out = PacedWriter::new(&*self.disk, &*file, pace);
        let mut chunk = AlignedBuffer::new(CHUNK_LEN, file.block_size());
        chunk.push(FILE_HEADER);
        while out.offset < len {
            chunk.resize((len - out.offset).min(CHUNK_LEN as u64) as usize);
            out.write_all(chunk.bytes()).io_context("write to", path)?;
            chunk.resize(0);
        }
        out.flush().io_context("flush", path)?;
        Ok(file)
    }

    /// Without a spare, the log is one that grows as it is written.
    pub(super) fn start_log(
        &self,
        first: Zxid,
        previous: Zxid,
        spare: Option<Arc<dyn DiskFile>>,
    ) -> Result<NewLog> {
        let zero_filled = spare.is_some();
        let draft = self.log_dir.join(if zero_filled { SPARE_LOG } else { LOG_DRAFT });
        let file = spare.map_or_else(|| self.write_blank_log(&draft, 0, Pace::Unthrottled), Ok)?;
        let path = self.log_path(first);
        self.rename(&draft, &path)?;
        self.update_progress(|progress| {
            progress.newest_log = Some(first);
            progress.is_clean = false;
            // What a server writes alone, from nothing or from a member's files, is a history of its own.
            if !self.settings.ensemble && (std::mem::take(&mut progress.is_member) || previous == Zxid::ZERO)
            {
                progress.history.nonce = self.settings.seed.max(1);
                progress.history.forked_at = previous;
            }
        })?;
        Ok(NewLog { len: self.metadata(&path)?.len, path, file, zero_filled, previous })
    }

    /// Keeps the newest `keep` sound snapshots and the logs that they need.
    pub(super) fn purge(&self, keep: usize, cancel: &CancelFlag) -> Result<Vec<PurgedFile>> {
        let snapshots = self.snapshots()?;
        let mut sound = Vec::new();
        for snapshot in snapshots.iter().rev() {
            if cancel.is_set() {
                return Ok(Vec::new());
            }
            if is_sealed(&snapshot.path, &self.read(&snapshot.path)?) {
                sound.push(snapshot);
            }
            if sound.len() >= keep.max(1) {
                break;
            }
        }
        match sound.last() {
            Some(oldest) => self.purge_before(oldest, sound.len() >= keep),
            None => Ok(Vec::new()),
        }
    }

    pub(super) fn superseded_by(&self, snapshot: &HistoryFile) -> Result<Superseded> {
        let (mut snapshots, mut logs) = (self.snapshots()?, self.logs()?);
        snapshots.retain(|file| file.zxid < snapshot.zxid);
        logs.truncate(logs.iter().rposition(|log| log.zxid <= snapshot.zxid).unwrap_or(0));
        Ok(Superseded { snapshots, logs })
    }

    /// The snapshot must be sound.
    pub(super) fn purge_before(
        &self,
        snapshot: &HistoryFile,
        with_set_aside: bool,
    ) -> Result<Vec<PurgedFile>> {
        let mut removed =
            self.purge_set_aside(with_set_aside.then_some(self.metadata(&snapshot.path)?.modified))?;
        let Superseded { snapshots, logs } = self.superseded_by(snapshot)?;
        for file in snapshots.iter().chain(&logs) {
            removed
                .push(PurgedFile { path: file.path.clone(), modified: self.metadata(&file.path)?.modified });
        }
        // Snapshots first: one that outlived its logs could be loaded as if it were all there is.
        self.remove_all(&snapshots)?;
        self.remove_all(&logs)?;
        Ok(removed)
    }
}
