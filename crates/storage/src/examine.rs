//! Compares what the files hold with what the server is known to have had. Changes no file.

use std::sync::Arc;

use proto::release::{Release, WayBack};
use proto::{Epoch, HistoryId, Zxid};
use zab::storage_commands::{Hole, Loss};

use super::error::{Damage, Result, StorageError};
use super::files::{ACCEPTED_EPOCH, CURRENT_EPOCH, Files, REFILLING, SETTING_ASIDE};
use super::progress_record::ProgressRecord;
use super::replay::{LoadedHistory, Replayed};
use super::{Disk, Settings};

/// What a start would find.
pub struct Examined {
    /// All of the history or, after a loss, as much of its beginning as is sound.
    pub history: LoadedHistory,
    pub loss: Option<Loss>,
    pub way_back: WayBack,
    /// Without the fields that are stale if ZooKeeper has used these files since.
    pub(super) progress: Option<ProgressRecord>,
    /// `None` if the server has never been a member.
    pub(super) epochs: Option<Epochs>,
}

impl Examined {
    /// Who wrote the files, if they are sound and ringkeeper has left no progress record among them.
    pub fn zookeeper_release(&self) -> Option<Release> {
        let is_zookeepers = self.progress.is_none() && self.loss.is_none() && !self.history.is_empty();
        // `ringkeeper restore` writes the plainest format, whatever its source.
        let is_restored =
            self.history.tree.zxid().epoch().0 >= HistoryId::RESTORE_EPOCHS && self.epochs.is_none();
        (is_zookeepers && !is_restored).then_some(self.history.release)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Epochs {
    pub accepted: Epoch,
    pub current: Epoch,
}

/// What a start would find. An error is one that would stop the start. Takes no lock and maps no file, so a
/// server may be using the files.
pub fn examine(disk: Arc<dyn Disk>, settings: Settings) -> Result<Examined> {
    // Each recent txn would keep the copy of its whole log in memory.
    Files::new(disk, Settings { recent_txns: 0, ..settings }).captured()?.examine_for_start()
}

impl Files {
    pub(super) fn examine_for_start(&self) -> Result<Examined> {
        let examined = self.examine()?;
        let Some(loss) = &examined.loss else { return Ok(examined) };
        if let Some(mistake) = self.mistake_in_settings(&examined)? {
            return Err(mistake);
        }
        if self.settings.ensemble { Ok(examined) } else { Err(StorageError::Lost(loss.cause.clone())) }
    }

    /// A member must not mistake a wrong directory for damage, and refill into that directory.
    fn mistake_in_settings(&self, examined: &Examined) -> Result<Option<StorageError>> {
        if self.has_marker(SETTING_ASIDE)? || self.has_marker(REFILLING)? {
            return Ok(None);
        }
        let (now, is_unknown) =
            (self.log_dir_name(), examined.progress.is_none() && examined.epochs.is_none());
        Ok(match (&examined.progress, self.logs()?.pop()) {
            (Some(progress), _) if progress.log_dir != now && self.lacks_newest_log(progress)? => {
                Some(StorageError::LogDirChanged { was: progress.log_dir.clone(), now })
            }
            (_, Some(log)) if is_unknown && self.snapshots()?.is_empty() => {
                Some(StorageError::NoSnapshot { log: log.path, dir: self.snapshot_dir.clone() })
            }
            _ => None,
        })
    }

    fn lacks_newest_log(&self, progress: &ProgressRecord) -> Result<bool> {
        Ok(self.logs()?.last().is_none_or(|log| Some(log.zxid) < progress.newest_log))
    }

    pub(super) fn examine(&self) -> Result<Examined> {
        self.refuse_misplaced()?;
        let recorded = self.read_progress()?;
        let epochs = self.read_epochs(recorded.as_ref())?;
        // ZooKeeper has followed another leader since, and may have been told to truncate.
        let progress = recorded.map(|progress| match epochs {
            Some(epochs) if epochs.current > progress.current_epoch => {
                ProgressRecord { durable: progress.committed, newest_log: None, is_clean: false, ..progress }
            }
            _ => progress,
        });
        let committed = progress.as_ref().map(|progress| progress.committed);
        let Replayed { history, damage } = self.load_sound_prefix(committed)?;
        let mut examined =
            Examined { history, loss: None, way_back: self.read_way_back()?, progress, epochs };
        examined.loss = self.find_loss(&examined, damage)?;
        if examined.zookeeper_release() == Some(Release::V3_4) {
            examined.way_back = examined.way_back.later(WayBack::Open);
        }
        Ok(examined)
    }

    fn find_loss(&self, examined: &Examined, damage: Option<Damage>) -> Result<Option<Loss>> {
        let (last, progress) = (examined.history.tree.zxid(), examined.progress.clone().unwrap_or_default());
        if self.has_marker(SETTING_ASIDE)? {
            return Ok(Some(Loss::of_all(Damage::RefillRequested.to_string())));
        }
        let is_marked = self.has_marker(REFILLING)?;
        if is_marked
            && examined.progress.is_none()
            && let Some(had) = self.last_set_aside()?.filter(|&had| had > last)
        {
            // The first release set the files aside as soon as it found damage, or a wrong dataLogDir.
            let cause = format!(
                "its files up to zxid {had} are named set-aside.*. If they are sound, stop it, give them their old \
                 names and remove {REFILLING}"
            );
            return Ok(Some(Loss { had, ..Loss::of_all(cause) }));
        }
        let damage = damage.map_or_else(|| self.find_missing_history(examined), |damage| Ok(Some(damage)))?;
        let Some(damage) = damage.or(is_marked.then_some(Damage::Refilling)) else { return Ok(None) };

        let surviving = self.surviving_records_after(last)?;
        let newest_snapshot = self.snapshots()?.pop().map(|snapshot| snapshot.zxid).unwrap_or_default();
        let newest_log = self.logs()?.pop().map(|log| log.zxid).unwrap_or_default();
        let had = last.max(surviving.last).max(progress.durable).max(newest_snapshot);
        let is_recorded = progress.is_clean && had.max(newest_log) == progress.durable;
        let is_tree_sound = !matches!(damage, Damage::Digest { .. });
        if is_recorded && last == had && is_tree_sound && !is_marked {
            tracing::warn!("{damage}; no txn is missing");
            return Ok(None);
        }
        let has_end = last.max(surviving.last) == had
            && !surviving.ends_in_damage
            && !self.lacks_newest_log(&progress)?
            && examined.progress.is_some();
        let hole = match surviving.first {
            Some(first) => Hole { after: last, next: first.zxid, holds_next: true },
            None => Hole { after: last, next: had, holds_next: false },
        };
        let can_patch = is_tree_sound && !examined.history.is_empty() && hole.next > last;
        Ok(Some(Loss {
            cause: damage.to_string(),
            had,
            is_had_exact: !is_marked && (is_recorded || has_end),
            is_tree_sound,
            may_lead: matches!(damage, Damage::Refilling) && last == had && examined.progress.is_some(),
            hole: Some(hole).filter(|hole| can_patch && hole.next.is_txn()),
        }))
    }

    fn last_set_aside(&self) -> Result<Option<Zxid>> {
        let mut last = None;
        for round in self.set_aside_histories()? {
            let newest_snapshot = round.snapshots()?.pop().map(|snapshot| snapshot.zxid).unwrap_or_default();
            last = last.max(Some(newest_snapshot.max(round.surviving_records_after(newest_snapshot)?.last)));
        }
        Ok(last)
    }

    /// For files that load without an error.
    fn find_missing_history(
        &self,
        Examined { history, progress, epochs, .. }: &Examined,
    ) -> Result<Option<Damage>> {
        let (found, no_logs) = (history.tree.zxid(), || Some(Damage::NoLogs(self.log_dir.clone())));
        if self.is_told_to_initialize()? && history.is_empty() {
            return Ok(None);
        }
        // A member acknowledges nothing before it has a current epoch.
        let was_member = self.settings.ensemble && epochs.is_some_and(|epochs| epochs.current > Epoch(0));
        Ok(match progress {
            Some(progress) if found < progress.durable => {
                Some(Damage::Missing { dir: self.log_dir.clone(), found, had: progress.durable })
            }
            Some(progress @ ProgressRecord { newest_log: Some(newest), is_clean: false, .. })
                if self.lacks_newest_log(progress)? =>
            {
                Some(Damage::LogGone(self.log_path(*newest)))
            }
            _ if history.is_empty()
                && (was_member || self.settings.ensemble && !self.settings.db_autocreate) =>
            {
                Some(Damage::NoHistory(self.snapshot_dir.clone()))
            }
            None if was_member && !self.exists(&self.log_dir)? => no_logs(),
            // One snapshot alone may be a backup. Between two, something must have been logged.
            None if !self.settings.ensemble && self.logs()?.is_empty() => {
                let taken = self.snapshots()?.iter().filter(|snapshot| snapshot.zxid.is_txn()).count();
                no_logs().filter(|_| taken > 1)
            }
            _ => None,
        })
        .map(|missing| missing.or(history.unmatched_digest.map(|zxid| Damage::Digest { zxid })))
    }

    pub(super) fn is_told_to_initialize(&self) -> Result<bool> {
        self.exists(&self.initialize_path())
    }

    /// The progress record replaces an epoch file that is lost or damaged.
    fn read_epochs(&self, progress: Option<&ProgressRecord>) -> Result<Option<Epochs>> {
        let recorded = progress.filter(|progress| progress.accepted_epoch > Epoch(0));
        let read = |name| match self.read_epoch(name) {
            Err(error @ StorageError::BadEpoch(_)) if progress.is_some() || !self.settings.ensemble => {
                tracing::warn!("{error}; it is passed over");
                Ok(None)
            }
            result => result,
        };
        let (accepted, current) = (read(ACCEPTED_EPOCH)?, read(CURRENT_EPOCH)?);
        let Some(recorded) = recorded else {
            let found =
                Epochs { accepted: accepted.unwrap_or_default(), current: current.unwrap_or_default() };
            return Ok(Some(found).filter(|found| *found != Epochs::default()));
        };
        let accepted = accepted.unwrap_or_default().max(recorded.accepted_epoch);
        // No server enters an epoch that it has not accepted, so such a number is damage.
        let current = current.filter(|&current| current <= accepted).unwrap_or_default();
        Ok(Some(Epochs { accepted, current: current.max(recorded.current_epoch) }))
    }
}
