//! The changes that take history out of use. Each sets the old bytes aside, and is ordered so that a
//! crash at any step leaves a prefix of the old history, the new one, or the mark of lost data.

use proto::{Epoch, Zxid};
use state::tree::{Tree, TreeView};

use super::error::Result;
use super::files::{CURRENT_EPOCH, Files, HistoryFile, REFILLING, SETTING_ASIDE};
use super::log_format::{FILE_HEADER, LogReader, len_without_zeros};
use super::paced_writer::Pace;
use super::progress_record::ProgressRecord;
use super::set_aside::SetAsideRound;

impl Files {
    /// Gives the end of what is left.
    pub(super) fn truncate(&self, keep: Zxid) -> Result<Zxid> {
        let last = self.record_cut(keep)?;
        let round = self.new_round()?;
        self.cut_logs(keep, &round)?;
        round.take(self.snapshots()?.iter().rev().filter(|snapshot| snapshot.zxid > keep))?;
        self.purge_set_aside(None).map(|_| last)
    }

    /// Lowers the progress record to where the history will end without all above `keep`, and gives that.
    fn record_cut(&self, keep: Zxid) -> Result<Zxid> {
        let snapshots = self.snapshots()?.into_iter().map(|snapshot| snapshot.zxid);
        let mut last = snapshots.filter(|&zxid| zxid <= keep).max().unwrap_or_default();
        if let Some(log) = self.logs()?.iter().rfind(|log| log.zxid <= keep) {
            let file = self.read(&log.path)?;
            let mut reader = LogReader::past_header(&log.path, &file);
            last = reader
                .sound_records()
                .map(|record| record.zxid)
                .filter(|&zxid| zxid <= keep)
                .fold(last, Zxid::max);
        }
        self.update_progress(|progress| progress.truncate(last)).map(|()| last)
    }

    /// Newest first, so that no gap ever opens.
    fn cut_logs(&self, keep: Zxid, round: &SetAsideRound<'_>) -> Result<()> {
        for log in self.logs()?.iter().rev() {
            if log.zxid <= keep {
                return self.cut_log_after(log, keep, round);
            }
            round.take([log])?;
        }
        Ok(())
    }

    /// Leaves the log's last sound record at or below `keep` as its last bytes.
    pub(super) fn cut_log_after(
        &self,
        log: &HistoryFile,
        keep: Zxid,
        round: &SetAsideRound<'_>,
    ) -> Result<()> {
        let file = self.read(&log.path)?;
        let mut reader = LogReader::past_header(&log.path, &file);
        let kept = reader.sound_records().take_while(|record| record.zxid <= keep).last();
        let Some(last) = kept else { return round.take([log]) };
        let (end, last) = (last.end(), last.zxid);
        self.save_rest(&file[end..], last, round)?;
        drop(file);
        self.truncate_and_sync(&log.path, Some(end))
    }

    /// Keeps what follows the record `last` in its log, as a log of its own.
    pub(super) fn save_rest(&self, rest: &[u8], last: Zxid, round: &SetAsideRound<'_>) -> Result<()> {
        match &rest[..len_without_zeros(rest)] {
            [] => Ok(()),
            written => round.save(&self.log_path(Zxid(last.0 + 1)), &[FILE_HEADER, written]),
        }
    }

    pub(super) fn install_snapshot(&self, view: TreeView) -> Result<HistoryFile> {
        let zxid = view.zxid();
        let drafted = self.draft_snapshot(view, Pace::Unthrottled)?;
        let (round, blank) = (self.new_round()?, self.blank_snapshot()?);
        self.record_cut(zxid)?;
        // Records above the snapshot would be replayed on top of it.
        self.cut_logs(zxid, &round)?;
        let path = drafted.path.clone();
        if self.exists(&path)? && blank.is_none() {
            round.save(&path, &[&self.read(&path)?])?;
        }
        let installed = self.rename_draft_snapshot(drafted)?;
        self.remove_all(blank.iter().filter(|snapshot| **snapshot != installed))?;
        // Newest first: an older one of the old history must not win over a newer one.
        round.take(self.snapshots()?.iter().rev().filter(|snapshot| **snapshot != installed))?;
        round.take(&self.logs()?)?;
        self.update_progress(|progress| progress.durable = zxid)?;
        self.purge_set_aside(None)?;
        Ok(installed)
    }

    /// For a member that has lost data, whose files may be damaged or missing. It stays marked.
    pub(super) fn replace_history(&self, view: TreeView) -> Result<HistoryFile> {
        let zxid = view.zxid();
        self.prepare_dirs()?;
        let drafted = self.draft_snapshot(view, Pace::Unthrottled)?;
        self.set_marker(REFILLING)?;
        let round = self.new_round()?;
        self.remove_all(&self.blank_snapshot()?)?;
        round.take(self.logs()?.iter().rev())?;
        round.take(self.snapshots()?.iter().rev())?;
        let installed = self.rename_draft_snapshot(drafted)?;
        let mut old = self.progress.get().unwrap_or_default();
        if self.has_marker(SETTING_ASIDE)? {
            self.remove(&self.snapshot_dir.join(CURRENT_EPOCH))?;
            old.current_epoch = Epoch(0);
        }
        self.write_progress(ProgressRecord {
            durable: zxid,
            committed: if old.committed <= zxid { old.committed } else { Zxid::ZERO },
            newest_log: None,
            is_clean: false,
            is_member: self.settings.ensemble,
            log_dir: self.log_dir_name(),
            ..old
        })?;
        self.remove(&self.snapshot_dir.join(SETTING_ASIDE))?;
        Ok(installed)
    }

    /// The snapshot of a server's first start, if that is all its history. It is not worth keeping.
    fn blank_snapshot(&self) -> Result<Option<HistoryFile>> {
        let is_alone =
            self.logs()?.is_empty() && self.snapshots()?.iter().map(|file| file.zxid).eq([Zxid::ZERO]);
        let loaded = is_alone.then(|| self.load(Zxid::ZERO).ok()).flatten();
        let empty = Tree::new(self.settings.tree).digest();
        Ok(loaded.filter(|history| history.tree.digest() == empty).and_then(|history| history.snapshot))
    }

    pub(super) fn end_refill(&self) -> Result<()> {
        self.remove(&self.snapshot_dir.join(REFILLING))?;
        self.purge_set_aside(None).map(drop)
    }
}
