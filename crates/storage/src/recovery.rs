//! Start-up: takes the directories, loads what they hold, and leaves them fit to be written. A start
//! that is refused changes nothing, and nor does that of a member which has lost data.

use std::sync::Arc;

use proto::{Epoch, HistoryId, Zxid};
use state::tree::Tree;
use zab::storage_commands::Recovered;

use super::error::Result;
use super::examine::{Epochs, Examined};
use super::files::{
    ACCEPTED_EPOCH, CURRENT_EPOCH, Files, LOG_DRAFT, PASSWORDS, SETTING_ASIDE, SNAPSHOT_DRAFT, SPARE_LOG,
};
use super::paced_writer::Pace;
use super::progress_record::ProgressRecord;
use super::replay::{LoadTimes, LoadedHistory};
use super::{Disk, HistoryFile, Settings};

/// Where the store continues after a recovery.
#[derive(Default)]
pub(super) struct RecoveredPosition {
    pub(super) last_zxid: Zxid,
    pub(super) snapshot: Option<HistoryFile>,
    pub(super) txns_since_snapshot: u64,
    pub(super) bytes_since_snapshot: u64,
    pub(super) load_times: LoadTimes,
}

pub(super) struct Recovery {
    /// For the replica.
    pub recovered: Recovered,
    /// For the store.
    pub position: RecoveredPosition,
}

/// Tells a stopped member to give up its history for the leader's. Its files stay until it has that.
pub fn request_refill(disk: Arc<dyn Disk>, settings: Settings) -> Result<()> {
    let files = Files::new(disk, settings);
    files.prepare_dirs()?;
    files.set_marker(SETTING_ASIDE)
}

/// Lets a stopped server that has lost data go on with the sound beginning of its history, and gives
/// the end of that. Writes that it acknowledged may then be lost for good. `None` if nothing is lost.
pub fn overrule_loss(disk: Arc<dyn Disk>, settings: Settings) -> Result<Option<Zxid>> {
    let files = Files::new(disk, settings);
    files.lock_existing_dirs()?;
    let Examined { mut history, loss: Some(loss), progress, epochs, .. } = files.examine()? else {
        return Ok(None);
    };
    let last = history.tree.zxid();
    let epochs = epochs.unwrap_or_default();
    // Elections rank by this epoch first, so with its old one the member could beat those that have more.
    let is_whole = loss.is_had_exact && loss.had == last;
    let current = if is_whole { epochs.current } else { last.epoch() };
    files.progress.set(progress);
    files.replace_history(history.tree.freeze())?;
    if files.settings.ensemble {
        // An epoch that was accepted shows that this member is not new.
        files.accept_epoch(epochs.accepted.max(current).max(Epoch(1)))?;
        files.update_progress(|progress| progress.current_epoch = current)?;
        files.write_epoch(CURRENT_EPOCH, current)?;
    }
    files.end_refill()?;
    Ok(Some(last))
}

impl Files {
    /// Locks the directories, loads them, and removes what an interrupted job left.
    pub(super) fn recover_at_start(&self) -> Result<Recovery> {
        self.lock_existing_dirs()?;
        let examined = self.examine_for_start()?;
        if examined.loss.is_none() {
            self.prepare_dirs()?;
            self.remove(&self.snapshot_dir.join(SNAPSHOT_DRAFT))?;
            self.remove(&self.log_dir.join(LOG_DRAFT))?;
            self.remove(&self.log_dir.join(SPARE_LOG))?;
        }
        self.recover(examined)
    }

    pub(super) fn reload(&self) -> Result<Recovery> {
        let examined = self.examine()?;
        if examined.loss.is_none() {
            self.prepare_dirs()?;
        }
        self.recover(examined)
    }

    fn recover(
        &self,
        Examined { mut history, loss, way_back, progress, epochs }: Examined,
    ) -> Result<Recovery> {
        // Once ringkeeper has written to the files, they no longer show that they were 3.4's.
        if way_back != self.read_way_back()? {
            self.save_way_back(way_back)?;
        }
        let last = history.tree.zxid();
        let current = epochs.unwrap_or_default().current.max(last.epoch());
        let raised = Epochs { accepted: epochs.unwrap_or_default().accepted.max(current), current };
        let mut known = progress.clone().unwrap_or_else(|| first_progress(&history.tree, epochs));
        let is_refill_requested = self.has_marker(SETTING_ASIDE)?;
        if is_refill_requested || history.is_empty() && loss.is_none() {
            known.history = HistoryId::default();
            known.committed = Zxid::ZERO;
        } else if !known.is_member && loss.is_none() {
            // A standalone server commits all that it logs.
            known.advance(last, last);
        }
        let has_epochs = epochs.is_some() || self.exists(&self.snapshot_dir.join(CURRENT_EPOCH))?;
        match &loss {
            Some(loss) => {
                tracing::error!("this member has lost data: {}", loss.cause);
                self.progress.set(progress.map(|_| known.clone()));
            }
            None => self.make_durable(&mut history, known.clone(), has_epochs.then_some(raised))?,
        }
        let position = RecoveredPosition {
            last_zxid: last,
            snapshot: history.snapshot.clone(),
            txns_since_snapshot: history.replayed_txns,
            bytes_since_snapshot: history.replayed_bytes,
            load_times: history.load_times,
        };
        // The epochs of a history that is given up could keep the member out of the leader's.
        let epochs = if self.settings.ensemble && !is_refill_requested { raised } else { Epochs::default() };
        let passwords = self.snapshot_dir.join(PASSWORDS);
        let recovered = Recovered {
            committed_view: if known.committed >= last {
                Some(history.tree.freeze())
            } else {
                history.committed_view
            },
            tree: history.tree,
            recent: history.recent.into(),
            before_recent: history.before_recent,
            oldest_state: history.oldest_state,
            committed: known.committed,
            history: known.history,
            accepted_epoch: epochs.accepted,
            current_epoch: epochs.current,
            is_new: self.settings.ensemble && known.accepted_epoch == Epoch(0) && self.is_new()?,
            loss,
            digest_mismatches: history.digest_mismatches,
            passwords: self.exists(&passwords)?.then(|| self.read_copy(&passwords)).transpose()?,
            way_back,
        };
        Ok(Recovery { recovered, position })
    }

    /// Whether nothing shows that this server has taken part in an ensemble, or that it may at once.
    fn is_new(&self) -> Result<bool> {
        Ok(self.recorded_epoch()?.is_none_or(|epoch| epoch == Epoch(0)) && !self.is_told_to_initialize()?)
    }

    /// Makes all that was loaded durable, and cuts off what follows the records, torn or blank.
    fn make_durable(
        &self,
        history: &mut LoadedHistory,
        known: ProgressRecord,
        epochs: Option<Epochs>,
    ) -> Result<()> {
        let last = history.tree.zxid();
        let round = self.new_round()?;
        // An interrupted patch leaves logs that repeat an earlier one. A truncation would cut only one of the two.
        let mut end = None;
        let (written, redundant): (Vec<_>, Vec<_>) = history.logs.iter().partition(|log| {
            let adds_txns = log.last > end;
            end = end.max(log.last);
            adds_txns
        });
        for log in &written {
            self.save_rest(&self.read(&log.file.path)?[log.len..], log.last.unwrap_or_default(), &round)?;
            self.truncate_and_sync(&log.file.path, Some(log.len))?;
        }
        // An unfinished snapshot ahead of the logs would later pass for a txn that they lack.
        round.take(self.snapshots()?.iter().filter(|file| file.zxid > last))?;
        match &history.snapshot {
            Some(snapshot) => self.truncate_and_sync(&snapshot.path, None)?,
            None => {
                let drafted =
                    self.draft_snapshot(Tree::new(self.settings.tree).freeze(), Pace::Unthrottled)?;
                history.snapshot = Some(self.rename_draft_snapshot(drafted)?);
            }
        }
        let Epochs { accepted, current } = epochs.unwrap_or_default();
        self.write_progress(ProgressRecord {
            durable: last,
            committed: known.committed.min(last),
            newest_log: written.last().map(|log| log.file.zxid),
            is_clean: false,
            is_member: known.is_member || self.settings.ensemble,
            accepted_epoch: accepted,
            current_epoch: current,
            log_dir: self.log_dir_name(),
            ..known
        })?;
        for log in redundant {
            if log.last.is_none() && log.is_blank {
                self.remove(&log.file.path)?
            } else {
                round.take([&log.file])?
            }
        }
        for (name, epoch) in [(ACCEPTED_EPOCH, accepted), (CURRENT_EPOCH, current)] {
            if self.settings.ensemble && epochs.is_some() && self.read_epoch(name).ok() != Some(Some(epoch)) {
                self.write_epoch(name, epoch)?;
            }
        }
        // A new member keeps the file until it has taken part, or a restart would undo it.
        if accepted > Epoch(0) || !self.settings.ensemble {
            self.remove(&self.initialize_path())?;
        }
        self.purge_set_aside(None)?;
        if let Some(snapshot) = &history.snapshot {
            tracing::info!(
                "loaded {:?} and {} txns, up to zxid {last}",
                snapshot.path,
                history.replayed_txns
            );
        }
        Ok(())
    }

    pub(super) fn accept_epoch(&self, epoch: Epoch) -> Result<()> {
        self.update_progress(|progress| progress.accepted_epoch = epoch)?;
        self.write_epoch(ACCEPTED_EPOCH, epoch)?;
        self.remove(&self.initialize_path())
    }

    pub(super) fn enter_epoch(&self, epoch: Epoch, history: HistoryId, durable: Zxid) -> Result<()> {
        self.update_progress(|progress| {
            progress.accepted_epoch = progress.accepted_epoch.max(epoch);
            progress.current_epoch = epoch;
            progress.history = history;
            progress.durable = durable;
        })?;
        self.write_epoch(CURRENT_EPOCH, epoch)
    }
}

/// For files from ZooKeeper, from a release that kept no record, or from `ringkeeper restore`.
fn first_progress(tree: &Tree, epochs: Option<Epochs>) -> ProgressRecord {
    let last = tree.zxid();
    let is_restored = epochs.is_none() && !last.is_txn() && last.epoch().0 >= HistoryId::RESTORE_EPOCHS;
    ProgressRecord {
        // A leader proposes nothing until all of the earlier epochs is committed.
        committed: if last.is_txn() || is_restored { Zxid::new(last.epoch(), 0) } else { Zxid::ZERO },
        is_member: epochs.is_some() || last.epoch() > Epoch(0),
        history: if is_restored {
            HistoryId::restored(last.epoch(), tree.digest())
        } else {
            HistoryId::default()
        },
        ..ProgressRecord::default()
    }
}
