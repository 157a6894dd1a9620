//! Who owns the ephemerals under a path. A closeSession txn need not list all that it deletes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use proto::{SessionId, Zxid};
use state::tree::TreeView;

const MAX_BYTES: usize = 64 << 20;
/// What a path takes in the two indexes, besides its text.
const ENTRY_BYTES: usize = 96;

pub struct EphemeralOwners {
    owners: HashMap<Arc<str>, SessionId>,
    paths: HashMap<SessionId, BTreeSet<Arc<str>>>,
    bytes: usize,
    has_overflowed: bool,
    /// An ephemeral that was made before the stream's start and deleted by this zxid is not known.
    seeded_at: Zxid,
    /// Open sessions that began within the stream, before `seeded_at`. All of theirs are known.
    new_sessions: HashSet<SessionId>,
}

impl EphemeralOwners {
    /// Takes those of `view` that existed at `after`. The stream brings the later ones.
    pub fn new(view: &TreeView, after: Zxid, is_wanted: impl Fn(&str) -> bool) -> Self {
        let (owners, paths, new_sessions) = Default::default();
        let mut this =
            Self { owners, paths, bytes: 0, has_overflowed: false, seeded_at: view.zxid(), new_sessions };
        for (owner, path) in view.ephemerals().filter(|(_, path)| is_wanted(path)) {
            if view.get(path).is_some_and(|node| node.stat().czxid <= after) {
                this.on_created(path, owner);
            }
        }
        this
    }

    pub fn on_session_opened(&mut self, session: SessionId, zxid: Zxid) {
        if zxid < self.seeded_at {
            self.new_sessions.insert(session);
        }
    }

    pub fn on_created(&mut self, path: &str, owner: SessionId) {
        if self.bytes >= MAX_BYTES {
            self.has_overflowed = true;
            return;
        }
        let path = Arc::<str>::from(path);
        self.bytes += ENTRY_BYTES + path.len();
        self.paths.entry(owner).or_default().insert(path.clone());
        self.owners.insert(path, owner);
    }

    pub fn on_deleted(&mut self, path: &str) {
        if let Some(owner) = self.owners.remove(path) {
            self.bytes -= ENTRY_BYTES + path.len();
            self.paths.entry(owner).or_default().remove(path);
        }
    }

    /// Gives the session's ephemerals, and whether those are certainly all.
    pub fn on_session_closed(&mut self, session: SessionId, zxid: Zxid) -> (BTreeSet<Arc<str>>, bool) {
        let paths = self.paths.remove(&session).unwrap_or_default();
        for path in &paths {
            self.bytes -= ENTRY_BYTES + path.len();
            self.owners.remove(path);
        }
        let is_known = self.new_sessions.remove(&session) || zxid > self.seeded_at;
        (paths, is_known && !self.has_overflowed)
    }
}
