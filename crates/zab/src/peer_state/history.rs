//! A member's history and epochs, and the commands that keep its files in step with them.
//!
//! Epochs only rise, no committed txn is discarded, and every change goes to storage in the order made.

use std::collections::VecDeque;

use bytes::Bytes;
use proto::quorum::MemberState;
use proto::txn::Txn;
use proto::{Epoch, HistoryId, ServerId, Zxid};
use state::tree::TreeView;

use crate::application::StateMachine;
use crate::peer_state::recent_log::{LogPosition, RecentLog};
use crate::settings::LogBudget;
use crate::storage_commands::{Command, LogRead, Loss, Recovered};

/// A member's place in an election. Field order matters: ranks compare by epoch first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub epoch: Epoch,
    pub last: Zxid,
}

pub(crate) struct History {
    log: RecentLog,
    /// The log is on disk through here.
    durable: Zxid,
    /// The epochs run ahead of their files. Nothing is promised on them until `is_saved`.
    accepted_epoch: Epoch,
    current_epoch: Epoch,
    id: HistoryId,
    /// No leader makes us discard a txn through here.
    committed: Zxid,
    /// Our files cannot rebuild a tree before this.
    oldest_state: Zxid,
    /// We have accepted no epoch since our files were made. We may be new, or wiped.
    is_new: bool,
    /// We may have acknowledged txns that we lack.
    loss: Option<Loss>,
    /// Our tree differed from the last leader's, and it is not known which was right.
    is_disputed: bool,
    /// Why we refused the last leader's history.
    conflict: Option<String>,
    /// For each command that storage has yet to answer, the end of the log when it was given.
    awaited: VecDeque<Zxid>,
    commands: Vec<Command>,
}

impl History {
    pub fn new(recovered: &Recovered) -> Self {
        let mut history = Self {
            log: RecentLog::default(),
            durable: Zxid::ZERO,
            accepted_epoch: recovered.accepted_epoch,
            current_epoch: recovered.current_epoch,
            id: recovered.history,
            committed: recovered.committed,
            oldest_state: Zxid::ZERO,
            is_new: recovered.is_new,
            loss: None,
            is_disputed: false,
            conflict: None,
            awaited: VecDeque::new(),
            commands: Vec::new(),
        };
        history.load(recovered);
        history
    }

    /// Takes up the history that the files hold.
    pub(super) fn load(&mut self, recovered: &Recovered) {
        self.log = RecentLog::starting_after(recovered.before_recent);
        recovered.recent.iter().for_each(|(zxid, txn)| self.log.push(*zxid, txn.clone()));
        assert_eq!(self.last(), recovered.tree.zxid(), "the recent txns lead to the tree");
        self.durable = self.last();
        self.oldest_state = recovered.oldest_state;
        self.current_epoch = self.current_epoch.max(recovered.current_epoch);
        self.accepted_epoch = self.accepted_epoch.max(recovered.accepted_epoch);
        self.loss.clone_from(&recovered.loss);
    }

    pub fn log(&self) -> &RecentLog {
        &self.log
    }

    pub fn last(&self) -> Zxid {
        self.log.last()
    }

    pub fn durable(&self) -> Zxid {
        self.durable
    }

    pub fn accepted_epoch(&self) -> Epoch {
        self.accepted_epoch
    }

    pub fn current_epoch(&self) -> Epoch {
        self.current_epoch
    }

    pub fn id(&self) -> HistoryId {
        self.id
    }

    pub fn committed(&self) -> Zxid {
        self.committed
    }

    pub fn oldest_state(&self) -> Zxid {
        self.oldest_state
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn is_disputed(&self) -> bool {
        self.is_disputed
    }

    pub fn loss(&self) -> Option<&Loss> {
        self.loss.as_ref()
    }

    pub fn has_lost_data(&self) -> bool {
        self.loss.is_some()
    }

    pub fn conflict(&self) -> Option<&str> {
        self.conflict.as_deref()
    }

    /// A history that reaches into an epoch has all that the epoch began with.
    pub fn rank(&self) -> Rank {
        Rank { epoch: self.current_epoch.max(self.last().epoch()), last: self.last() }
    }

    /// What we tell other members. A history's nonce binds only a member that knows of a commit in that
    /// history. Until then, a leader that never heard of the nonce may rightly choose another.
    pub fn member_state(&self) -> MemberState {
        let last = self.loss.as_ref().map_or(self.last(), |loss| loss.had);
        let history = if self.committed.is_txn() { self.id } else { self.id.without_nonce() };
        MemberState {
            history,
            epoch: self.current_epoch.max(last.epoch()),
            last,
            is_disputed: self.is_disputed,
        }
    }

    /// What we tell our learners.
    pub fn leader_state(&self) -> MemberState {
        MemberState { history: self.id, ..self.member_state() }
    }

    /// Whether our history is still the empty tree, or the backup, that it began with.
    pub fn has_no_txns(&self) -> bool {
        self.last() == Zxid::new(self.id.restored_epoch, 0)
    }

    /// For a leader. If no txn has ever been logged, its history is a new one.
    pub fn choose_id(&mut self, seed: u64) {
        if self.id.nonce == 0 && self.has_no_txns() {
            self.id.nonce = seed.max(1);
        }
    }

    /// For a learner that has accepted its leader's history. We keep the parts of the id that the leader lacks.
    pub fn adopt_id(&mut self, leaders: HistoryId) {
        let own = self.member_state().history;
        self.id = if leaders.is_restored() { leaders } else { own };
        self.id.nonce = if leaders.nonce == 0 { own.nonce } else { leaders.nonce };
    }

    pub fn note_committed(&mut self, zxid: Zxid) {
        self.committed = self.committed.max(zxid);
    }

    pub fn set_disputed(&mut self, is_disputed: bool) {
        self.is_disputed = is_disputed;
    }

    pub fn note_conflict(&mut self, reason: String) {
        self.conflict = Some(reason);
    }

    /// Our files are whole, but there may have been earlier ones.
    pub fn suspect_wipe(&mut self, cause: String) {
        self.loss = Some(Loss::beyond(self.last(), cause));
    }

    /// Our log is right, but our tree is not.
    pub fn distrust_tree(&mut self, cause: &str) {
        tracing::error!("{cause}, so this member copies the leader's history");
        self.loss = Some(Loss { had: self.last(), is_had_exact: true, ..Loss::of_all(cause.into()) });
        self.store(Command::MarkLoss);
    }

    /// Comes before a change after which the files alone would not show that they may lack txns.
    fn mark_unknown_loss(&mut self) {
        if self.loss.as_ref().is_some_and(|loss| !loss.is_had_exact) {
            self.store(Command::MarkLoss);
        }
    }

    pub fn end_refill(&mut self) {
        tracing::info!("this member has caught up, and takes its part again");
        self.loss = None;
        self.is_disputed = false;
        self.store(Command::Refilled);
    }

    /// For a leader that has lost data, once it is known that no voter has more. `view` ends where the log does.
    pub fn end_loss_with_own_state(&mut self, view: TreeView) {
        self.oldest_state = self.last();
        self.store(Command::ReplaceHistory(view));
        self.end_refill();
    }

    /// Makes a leader's snapshot the whole history.
    pub(super) fn install(&mut self, view: TreeView) {
        self.log = RecentLog::starting_after(view.zxid());
        self.oldest_state = view.zxid();
        if let Some(loss) = self.loss.take() {
            self.loss = Some(Loss::beyond(view.zxid(), loss.cause));
            self.store(Command::ReplaceHistory(view));
        } else {
            self.store(Command::InstallSnapshot(view));
        }
    }

    /// Fills a hole in the log, and loads the files again.
    pub fn patch(&mut self, after: Zxid, txns: Vec<(Zxid, Bytes)>) {
        self.mark_unknown_loss();
        self.store(Command::Patch { after, txns });
        self.reload();
    }

    pub fn reload(&mut self) {
        self.store(Command::Reload);
    }

    pub fn read_log(&mut self, read: LogRead) {
        self.commands.push(Command::ReadLog(read));
    }

    pub(super) fn append(&mut self, zxid: Zxid, txn: Bytes) {
        self.commands.push(Command::Append { zxid, txn: txn.clone() });
        self.log.push(zxid, txn);
    }

    pub(super) fn truncate(&mut self, keep: Zxid) {
        assert!(keep >= self.committed || !self.committed.is_txn(), "{} is committed", self.committed);
        self.log.truncate(keep);
        self.store(Command::Truncate { keep });
    }

    /// Records who leads after a committed reconfig.
    pub fn designate(&mut self, zxid: Zxid, leader: ServerId) {
        self.log.designate(zxid, leader);
    }

    /// Forgets old txns in memory, but none from `needed` on.
    pub fn trim(&mut self, needed: LogPosition, keep_count: usize, budget: LogBudget) {
        self.log.trim(needed, keep_count, budget);
    }

    pub fn accept_epoch(&mut self, epoch: Epoch) {
        assert!(epoch > self.accepted_epoch, "epoch {epoch} is accepted after {}", self.accepted_epoch);
        self.mark_unknown_loss();
        self.accepted_epoch = epoch;
        self.is_new = false;
        self.store(Command::SetAcceptedEpoch(epoch));
    }

    /// Storage keeps order, so the history is on disk first. Were the epoch first, we could win an
    /// election with a short log after a crash, and make the others discard committed writes.
    pub fn enter_epoch(&mut self, epoch: Epoch) {
        assert!(
            epoch == self.accepted_epoch && epoch >= self.current_epoch,
            "epoch {epoch} was not accepted"
        );
        self.current_epoch = epoch;
        self.is_new = false;
        self.conflict = None;
        self.id.forked_at = Zxid::ZERO;
        self.store(Command::SetCurrentEpoch(epoch, self.id));
    }

    /// Gives a command that storage answers in order. The log must be as the command leaves it.
    fn store(&mut self, command: Command) {
        self.commands.push(command);
        self.awaited.push_back(self.last());
    }

    pub fn on_logged(&mut self, zxid: Zxid) {
        self.durable = zxid;
    }

    pub fn on_stored(&mut self) {
        self.durable = self.awaited.pop_front().expect("storage answers only what it was asked");
    }

    pub(super) fn is_saved(&self) -> bool {
        self.awaited.is_empty()
    }

    pub(super) fn take_commands(&mut self, commands: &mut Vec<Command>) {
        commands.append(&mut self.commands);
    }

    /// Applies what is logged, through `zxid`. False if it has stopped mid-txn, to let other work be done.
    #[must_use]
    pub fn apply_through(&self, zxid: Zxid, machine: &mut dyn StateMachine) -> bool {
        let positions = self.log.position_after(machine.applied())..self.log.position_after(zxid);
        let mut txns = positions.map(|position| &self.log.at(position).txn[..]);
        while let count @ 1.. =
            machine.prefetch(&mut txns.clone().map(|txn| Txn::peek_path(txn).unwrap_or_default()))
        {
            for txn in txns.by_ref().take(count) {
                machine.apply(txn);
                if machine.is_mid_txn() {
                    return false;
                }
            }
        }
        true
    }
}
