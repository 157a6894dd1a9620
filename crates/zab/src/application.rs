//! What Zab needs of the server that it replicates, as one trait for each job.
//!
//! Zab calls the application, and never the reverse. A leader pulls each request through
//! [`Proposer`], which applies the txn at once; a learner applies a txn once it is committed.
//! Either way, clients see nothing until [`CommitStream::commit_oldest`].

use bytes::Bytes;
use proto::membership::Membership;
use proto::quorum::Forwarded;
use proto::time::{Millis, Moment};
use proto::{Identity, ServerId, SessionId, Zxid};
use state::acl::Identities;
use state::prep::Reconfigure;
use state::session::Passwords;
use state::tree::{Tree, TreeData, TreeView};

use crate::links::LinkId;
use crate::way_back::WayBackState;

/// All of the jobs. Code that needs only one takes that trait.
pub trait Application: StateMachine + CommitStream + Proposer + Sessions + Forwarding {
    fn on_role_change(&mut self, change: RoleChange<'_>);
    fn way_back(&mut self) -> &mut WayBackState;
}

/// The tree.
pub trait StateMachine {
    /// The zxid of the tree.
    fn applied(&self) -> Zxid;
    fn tree(&self) -> &Tree;
    /// `txn` is known to decode. If this leaves the tree mid-txn, the same txn must be given again.
    fn apply(&mut self, txn: &[u8]);
    /// Whether the tree has only a part of the next txn. Nothing can be sealed meanwhile.
    fn is_mid_txn(&self) -> bool;
    /// Makes it quicker to write to the first of these paths soon after. Returns how many it took.
    fn prefetch(&self, paths: &mut dyn Iterator<Item = &[u8]>) -> usize;
    /// 0 if the tree's digest matched the leader's when they were last compared.
    fn digest_error(&self) -> u64;
    fn compare_digest(&mut self, leaders: u64);
    /// Closes every client connection, since their watches would miss changes.
    fn replace_tree(&mut self, tree: Tree);
}

/// Applied txns are sealed into batches, and a batch is committed whole.
pub trait CommitStream {
    fn seal(&mut self);
    /// The last zxid of the oldest batch that is not committed.
    fn oldest_sealed(&self) -> Option<Zxid>;
    /// Lets that batch be published to the shards.
    fn commit_oldest(&mut self);
    fn last_committed(&self) -> Option<Zxid>;
    /// `zxid` is the last one applied, or the last one committed.
    fn view_at(&mut self, zxid: Zxid) -> TreeView;
}

/// On a leader: turns requests into txns with the zxid given, and applies them.
pub trait Proposer {
    /// The next expiry, removal of a container or TTL node, or request of this server's clients.
    /// Mid-txn, it goes on with that txn.
    fn prepare_local(&mut self, zxid: Zxid, reconfigure: Reconfigure<'_>) -> Option<Prepared>;
    /// A learner's write. `None` leaves the tree mid-txn.
    fn prepare_forwarded(
        &mut self,
        zxid: Zxid,
        from: LinkId,
        write: Forwarded<'_>,
        who: &Identities,
        reconfigure: Reconfigure<'_>,
    ) -> Option<Bytes>;
    /// Moves a live session to the learner `to`, whose link is `link`. Returns the txn that records the move.
    fn move_session(
        &mut self,
        zxid: Zxid,
        link: LinkId,
        to: ServerId,
        session: SessionId,
        timeout_ms: i32,
    ) -> Option<Bytes>;
    /// Queues a closeSession for each session that has run out, unless a learner may still be serving it.
    fn expire_sessions(&mut self, must_wait: &dyn Fn(Overdue) -> bool);
    /// Whether a learner's request, or one that local clients have sent since the last call, may take
    /// longer than followers wait for a heartbeat.
    fn may_outlast_heartbeat(&mut self, forwarded: Option<&Forwarded<'_>>) -> bool;
}

/// Which sessions are alive, and for how long this server may answer for them.
pub trait Sessions {
    /// On a leader, renews a session. Elsewhere, remembers to tell the leader.
    fn touch(&mut self, session: SessionId, timeout_ms: i32);
    /// With the timeout of each.
    fn take_touched(&mut self) -> Vec<(SessionId, i32)>;
    fn unused_session_id(&mut self) -> SessionId;
    /// When the leader last had a quorum, as far as this server knows.
    fn set_confirmed_at(&mut self, at: Moment);
    /// No client's lease is shorter: see [`state::session::lease_of`].
    fn shortest_lease(&self) -> Millis;
    /// Closes the connections whose leases end within so long a silence.
    fn end_leases_within(&mut self, silence: Millis);
    fn passwords(&mut self) -> (&mut Passwords, &TreeData);
}

/// The requests of local clients on their way to the leader, and the answers that are no txns.
pub trait Forwarding {
    /// Hands over the requests that the leader has not been sent. ZooKeeper asks no quorum for a sync.
    fn forward(&mut self, sync_asks_quorum: bool, send: &mut dyn FnMut(UpstreamMessage<'_>));
    /// The oldest open sync is answered, and all that it waited for is committed.
    fn on_synced(&mut self);
    fn on_session_invalid(&mut self, session: SessionId);
}

#[derive(Clone, Copy, Debug)]
pub enum RoleChange<'a> {
    /// There is no leader. Client connections are closed.
    Down,
    /// There is no leader, but the next may be a ringkeeper. Client connections wait for it.
    Suspended { leader_heard_at: Moment },
    /// There has been no leader for some time. Clients that accept it may read what is committed.
    ReadOnly,
    /// All that is applied is committed. `members` is `None` on a standalone server.
    Serving { role: ServingRole, members: Option<&'a Membership> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServingRole {
    Lead {
        serves_clients: bool,
    },
    /// `seen_as` is the server on the leader's end of our requests: this one, or `None` for an observer
    /// master. Followers on one host share that port, so any of them may have answered.
    Learn {
        seen_as: Option<ServerId>,
    },
}

/// A session that has run out, as far as the leader has heard.
#[derive(Clone, Copy, Debug)]
pub struct Overdue {
    /// `None` if it may be connected to any learner.
    pub owner: Option<LinkId>,
    pub deadline: Moment,
    pub lease: Millis,
}

pub enum UpstreamMessage<'a> {
    Request(Forwarded<'a>, &'a [Identity]),
    Revalidate { session: SessionId, timeout_ms: i32 },
}

pub struct Prepared {
    pub txn: Option<Bytes>,
    /// The application now waits for [`Forwarding::on_synced`].
    pub wants_sync: bool,
}
