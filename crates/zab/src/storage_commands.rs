//! What the replica asks of its disk, and what it hears back.

use bytes::Bytes;
use proto::release::WayBack;
use proto::{Epoch, HistoryId, Zxid};
use state::tree::{Tree, TreeView};

/// Commands take effect in the order given: none starts before all earlier ones are durable,
/// except that appends share a write. A failure is not reported here; it ends the process.
#[derive(Debug)]
pub enum Command {
    /// Logs an encoded txn. Answered by `Logged`, perhaps together with later ones.
    Append { zxid: Zxid, txn: Bytes },
    /// The newest committed state. Never answered; a snapshot is taken of it when one is due.
    Committed(TreeView),
    /// Answered by `Done`.
    SetAcceptedEpoch(Epoch),
    /// Answered by `Done`.
    SetCurrentEpoch(Epoch, HistoryId),
    /// Sets every record and snapshot above `keep` aside. Answered by `Done`.
    Truncate { keep: Zxid },
    /// Makes a leader's snapshot the whole history, and sets all else aside. Answered by `Done`.
    InstallSnapshot(TreeView),
    /// Marks the member as having lost data. Answered by `Done`.
    MarkLoss,
    /// As `InstallSnapshot`, for a member that has lost data. It is marked so. Answered by `Done`.
    ReplaceHistory(TreeView),
    /// Removes that mark. Answered by `Done`.
    Refilled,
    /// Fills a [`Hole`] with all the txns that it lacks. Answered by `Done`.
    Patch { after: Zxid, txns: Vec<(Zxid, Bytes)> },
    /// Loads the files again, as at a start. Answered by `Reloaded`.
    Reload,
    /// Answered by `Read`, whenever it is done: later commands do not wait for it.
    ReadLog(LogRead),
    /// Answered by `PasswordsSaved`.
    SavePasswords(SavedPasswords),
    /// Answered by `WayBackSaved`.
    SaveWayBack(WayBack),
}

/// Its `Debug` shows nothing.
pub struct SavedPasswords(pub Bytes);

impl std::fmt::Debug for SavedPasswords {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SavedPasswords")
    }
}

/// Asks for the txns that follow `after` without a gap, as far as the logs hold them.
#[derive(Clone, Copy, Debug)]
pub struct LogRead {
    /// For the asker to know its answer by.
    pub token: u64,
    pub after: Zxid,
    pub through: Zxid,
    /// The read ends with the txn that passes this.
    pub bytes_max: u64,
}

#[derive(Debug)]
pub enum Completion {
    /// The log is durable through this zxid.
    Logged(Zxid),
    /// The oldest unanswered command of those that say so is durable.
    Done,
    Reloaded(Box<Recovered>),
    Read(LogRead, Vec<(Zxid, Bytes)>),
    PasswordsSaved,
    WayBackSaved,
}

/// What the files held.
pub struct Recovered {
    /// The state after every logged txn, committed or not. After a loss, only a beginning of that.
    pub tree: Tree,
    /// The newest txns, encoded and in order, as many as the settings ask to keep for peers.
    pub recent: Vec<(Zxid, Bytes)>,
    /// The point in the history that `recent` continues from: the tree's zxid if it is empty.
    pub before_recent: Zxid,
    /// The files cannot rebuild a state before this one.
    pub oldest_state: Zxid,
    /// The history is known to be committed through here.
    pub committed: Zxid,
    /// The state there, if the files can rebuild it.
    pub committed_view: Option<TreeView>,
    pub history: HistoryId,
    /// Both are 0 on a standalone server.
    pub accepted_epoch: Epoch,
    pub current_epoch: Epoch,
    /// Nothing shows that this member has taken part before. It may be new, or wiped.
    pub is_new: bool,
    /// Until this is mended, nothing may be appended or truncated.
    pub loss: Option<Loss>,
    /// How many digests in the files disagreed with the tree.
    pub digest_mismatches: u64,
    /// What `SavePasswords` was last given.
    pub passwords: Option<Bytes>,
    pub way_back: WayBack,
}

impl std::fmt::Debug for Recovered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}, with the loss {:?}", self.tree, self.loss)
    }
}

/// A member may have acknowledged txns that its tree lacks.
#[derive(Clone, Debug)]
pub struct Loss {
    pub cause: String,
    /// Its history reached at least this far.
    pub had: Zxid,
    /// And no further.
    pub is_had_exact: bool,
    /// Whether the tree is a true state of that history.
    pub is_tree_sound: bool,
    /// Whether the files are whole in themselves, so that the member may lead if nobody has more.
    pub may_lead: bool,
    /// The first thing to mend, if other members' logs could mend it.
    pub hole: Option<Hole>,
}

impl Loss {
    /// Of a member that vouches for nothing.
    pub fn of_all(cause: String) -> Self {
        Self {
            cause,
            had: Zxid::ZERO,
            is_had_exact: false,
            is_tree_sound: false,
            may_lead: false,
            hole: None,
        }
    }

    /// Of a member whose files are whole and end at `last`, but which may have had more.
    pub fn beyond(last: Zxid, cause: String) -> Self {
        Self { had: last, is_tree_sound: true, may_lead: true, ..Self::of_all(cause) }
    }
}

/// The txns between `after` and `next` are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hole {
    pub after: Zxid,
    pub next: Zxid,
    /// If not, `next` is missing too.
    pub holds_next: bool,
}
