//! Every txn that was ever proposed, and the one history that is committed.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use ahash::{HashMap, RandomState};
use bytes::Bytes;
use proto::membership::Membership;
use proto::txn::{Change, Txn};
use proto::{Epoch, EventKind, SessionId, Stat, Zxid};
use state::acl::AclList;
use state::tree::{ApplyListener, Tree, TreeOptions, TreeView, path};

use super::layout::SESSION_TIMEOUT;
use super::op::serial_in;
use crate::ids::{ServerIndex, id_of, node_of};

/// A server, and which of its processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Author {
    pub node: ServerIndex,
    pub start: u32,
}

struct Proposal {
    txn: Bytes,
    parent: Zxid,
    /// A bit for each server that has ever had it on disk.
    holders: u32,
}

/// The state after a committed txn.
#[derive(Clone, Copy, Default)]
struct Commit {
    digest: u64,
    /// Of all events so far.
    events: EventSum,
    /// The last change to the data of `/`.
    root_mzxid: Zxid,
}

/// A write that a client sent. Its data begins with its serial number.
pub struct SentWrite {
    pub session: SessionId,
    /// A write that its connection sent earlier, and that cannot fail while this one succeeds.
    pub needs: Option<usize>,
    pub committed_at: Option<Zxid>,
}

/// Stands for a collection of watch events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventSum(pub u64);

impl EventSum {
    pub fn add(&mut self, zxid: Zxid, kind: EventKind, path: &[u8]) {
        // Each server shows the first membership by itself, without a txn.
        if path != path::CONFIG.as_bytes() {
            let hash = BuildHasher::hash_one(&RandomState::with_seeds(1, 2, 3, 4), (zxid, kind as i32, path));
            self.0 = self.0.wrapping_add(hash);
        }
    }
}

struct EventAdder<'a> {
    zxid: Zxid,
    sum: &'a mut EventSum,
}

impl ApplyListener for EventAdder<'_> {
    fn event(&mut self, kind: EventKind, path: &str, _: Option<&AclList>) {
        self.sum.add(self.zxid, kind, path.as_bytes());
    }

    fn applied(&mut self, _: &Change<'_>, _: Option<Stat>) {}
}

pub struct Checker {
    /// The result of all that any server has published.
    pub tree: Tree,
    pub members: Membership,
    pub writes: Vec<SentWrite>,
    /// The sessions that a leader has expired.
    pub expired: Vec<SessionId>,
    /// A bit for each server whose disk we cannot see.
    pub unseen: u32,
    /// A bit for each server that may publish a wrong tree.
    pub excused: u32,
    proposals: HashMap<Zxid, Proposal>,
    commits: HashMap<Zxid, Commit>,
    leaders: BTreeMap<Epoch, Author>,
    /// The last txn of the history that each epoch began with.
    starts: BTreeMap<Epoch, Zxid>,
    last_write_of: HashMap<SessionId, usize>,
    /// The wall time at which each session's last successful handshake began.
    renewed_at: HashMap<SessionId, i64>,
}

impl Checker {
    pub fn new(members: Membership) -> Self {
        let tree = Tree::new(TreeOptions::default());
        Self {
            commits: HashMap::from_iter([(
                Zxid::ZERO,
                Commit { digest: tree.digest(), ..Commit::default() },
            )]),
            tree,
            members,
            writes: Vec::new(),
            expired: Vec::new(),
            unseen: 0,
            excused: 0,
            proposals: HashMap::default(),
            leaders: BTreeMap::new(),
            starts: BTreeMap::from([(Epoch(0), Zxid::ZERO)]),
            last_write_of: HashMap::default(),
            renewed_at: HashMap::default(),
        }
    }

    pub fn tip(&self) -> Zxid {
        self.tree.zxid()
    }

    fn is_standalone(&self) -> bool {
        self.members.members().len() == 0
    }

    pub fn on_leader(&mut self, epoch: Epoch, author: Author) {
        let first = *self.leaders.entry(epoch).or_insert(author);
        assert_eq!(first, author, "epoch {epoch} has two leaders");
    }

    pub fn on_epoch_entered(&mut self, epoch: Epoch, log_end: Zxid) {
        self.starts.entry(epoch).or_insert(log_end);
    }

    /// A snapshot for ZooKeeper may be named for the start of an epoch, which is no txn.
    pub fn last_txn_at(&self, zxid: Zxid) -> Zxid {
        if zxid.counter() == 0 { self.starts[&zxid.epoch()] } else { zxid }
    }

    /// The last change to the data of `/`, as of a committed zxid.
    pub fn root_mzxid_at(&self, zxid: Zxid) -> Zxid {
        self.commits[&self.last_txn_at(zxid)].root_mzxid
    }

    pub fn on_append(&mut self, author: Author, parent: Zxid, zxid: Zxid, txn: &Bytes) {
        // A standalone server gives out again the zxids that it lost in a crash.
        if let Some(known) = self.proposals.get(&zxid).filter(|_| !self.is_standalone()) {
            assert_eq!(known.txn, txn, "{zxid} names two txns");
            assert_eq!(known.parent, parent, "server {} logs {zxid} after the wrong txn", id_of(author.node));
            return;
        }
        assert!(!self.commits.contains_key(&zxid), "{zxid} was committed, and is given out again");
        if !self.is_standalone() && self.unseen == 0 {
            self.on_leader(zxid.epoch(), author);
        }
        self.proposals.insert(zxid, Proposal { txn: txn.clone(), parent, holders: 0 });
    }

    /// What is left of a log that ends at `end`.
    pub fn cut_back(&self, mut end: Zxid, keep: Zxid) -> Zxid {
        while end > keep {
            end = self.proposals[&end].parent;
        }
        end
    }

    pub fn on_durable(&mut self, node: ServerIndex, mut zxid: Zxid) {
        while let Some(proposal) =
            self.proposals.get_mut(&zxid).filter(|known| known.holders & 1 << node == 0)
        {
            proposal.holders |= 1 << node;
            zxid = proposal.parent;
        }
    }

    pub fn on_renewed(&mut self, session: SessionId, wall_ms: i64) {
        self.renewed_at.insert(session, wall_ms);
    }

    /// Returns the sum of all events that led to `view`.
    pub fn on_published(&mut self, node: ServerIndex, view: &TreeView) -> EventSum {
        let mut uncommitted = Vec::new();
        let mut zxid = self.last_txn_at(view.zxid());
        while zxid > self.tip() {
            uncommitted.push(zxid);
            zxid = self.proposals[&zxid].parent;
        }
        let is_on_history =
            if uncommitted.is_empty() { self.commits.contains_key(&zxid) } else { zxid == self.tip() };
        assert!(
            is_on_history,
            "server {} publishes {view:?}, off the history to {}",
            id_of(node),
            self.tip()
        );
        uncommitted.into_iter().rev().for_each(|zxid| self.commit(zxid));
        let commit = self.commits[&self.last_txn_at(view.zxid())];
        let is_right = view.digest() == commit.digest || self.excused & 1 << node != 0;
        assert!(is_right, "server {} publishes a wrong {view:?}", id_of(node));
        commit.events
    }

    fn commit(&mut self, zxid: Zxid) {
        let Proposal { txn, holders, .. } = &self.proposals[&zxid];
        let txn = txn.clone();
        let holders = holders | self.unseen;
        let holds = |id| holders & 1 << node_of(id) != 0;
        let is_safe = self.members.is_quorum(holds);
        assert!(
            is_safe || self.is_standalone() && holders != 0,
            "{zxid} is published, but on no quorum's disks"
        );
        let txn = Txn::decode(&txn).unwrap();
        let mut events = self.commits[&self.tip()].events;
        match &txn.change {
            Change::Reconfig { data, .. } => {
                self.members = Membership::parse(str::from_utf8(data.unwrap()).unwrap()).unwrap();
                assert!(self.members.is_quorum(holds), "{zxid} is in force, but on no new quorum's disks");
            }
            Change::CloseSession { .. } if txn.header.cxid == 0 => self.on_expiry(&txn),
            change => serial_in(change).into_iter().for_each(|serial| self.on_write(serial, zxid)),
        }
        self.tree.apply(&txn, &mut EventAdder { zxid, sum: &mut events });
        let root_mzxid = self.tree.get("/").unwrap().stat().mzxid;
        self.commits.insert(zxid, Commit { digest: self.tree.digest(), events, root_mzxid });
    }

    fn on_expiry(&mut self, txn: &Txn<'_>) {
        let session = txn.header.session;
        if let Some(renewed_at) = self.renewed_at.get(&session) {
            assert!(txn.header.time >= renewed_at + SESSION_TIMEOUT.0 as i64, "{session} expires early");
            self.expired.push(session);
        }
    }

    fn on_write(&mut self, serial: usize, zxid: Zxid) {
        let earlier = self.writes[serial].committed_at.replace(zxid);
        assert_eq!(earlier, None, "write {serial} is applied again at {zxid}");
        let SentWrite { session, needs, .. } = self.writes[serial];
        let last = self.last_write_of.insert(session, serial);
        assert!(
            last < Some(serial),
            "write {serial} of {session} is applied at {zxid}, after write {last:?}"
        );
        let is_whole = needs.is_none_or(|earlier| self.writes[earlier].committed_at.is_some());
        assert!(is_whole, "write {serial} of {session} is applied at {zxid}, without write {needs:?}");
    }

    /// The committed txns after `zxid`, newest first.
    pub fn committed_after(&self, zxid: Zxid) -> impl Iterator<Item = &Bytes> {
        let zxids = std::iter::successors(Some(self.tip()), |zxid| Some(self.proposals.get(zxid)?.parent));
        zxids.take_while(move |&later| later > zxid).map(|zxid| &self.proposals[&zxid].txn)
    }

    pub fn committed(&self, zxid: Zxid) -> Txn<'_> {
        assert!(self.commits.contains_key(&zxid), "{zxid} is not committed");
        Txn::decode(&self.proposals[&zxid].txn).unwrap()
    }
}
