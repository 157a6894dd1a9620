//! What Zab replicates: the tree, the sessions and this server's clients, seen through one trait.

use bytes::Bytes;
use proto::membership::Membership;
use proto::quorum::Forwarded;
use proto::time::{Millis, Moment};
use proto::{Identity, ServerId, SessionId, Zxid};
use state::acl::Identities;
use state::prep::Reconfigure;
use state::session::Passwords;
use state::tree::{Tree, TreeData, TreeView};

use super::LinkId;

/// Applying a txn changes the tree, but shows clients nothing. Applied txns are sealed into
/// batches, and a batch is published whole once all of it is committed.
pub trait Application {
    /// The zxid of the tree.
    fn applied(&self) -> Zxid;
    fn tree(&self) -> &TreeData;
    /// `txn` is known to decode. If this leaves the tree mid-txn, the same txn must be given again.
    fn apply(&mut self, txn: &[u8]);
    /// Whether the tree has only a part of the next txn. Nothing can be sealed meanwhile.
    fn is_mid_txn(&self) -> bool;
    /// 0 if the tree's digest matched the leader's when they were last compared.
    fn digest_error(&self) -> u64;
    fn compare_digest(&mut self, leaders: u64);
    fn published(&self) -> Option<Zxid>;
    /// Makes it quicker to apply the first of these txns soon after. Returns how many it took.
    fn prefetch(&self, txns: &mut dyn Iterator<Item = &[u8]>) -> usize;
    fn seal(&mut self);
    /// The last zxid of the oldest unpublished batch.
    fn oldest_sealed(&self) -> Option<Zxid>;
    fn commit_oldest(&mut self);
    /// `zxid` is the last one applied, or the last one published.
    fn view_at(&mut self, zxid: Zxid) -> TreeView;
    /// Closes every client connection, since their watches would miss changes.
    fn replace_tree(&mut self, tree: Tree);
    /// Writes `/zookeeper/config`.
    fn show_members(&mut self, members: &Membership);

    /// There is no leader any more. Connections are held, or else closed.
    fn suspend(&mut self, hold_since: Option<Moment>);
    /// All that is applied is committed. Publishes it, and settles the writes of held connections.
    fn resume(&mut self, duty: ServingRole);
    /// False if no state is known to be committed.
    fn serve_read_only(&mut self) -> bool;
    /// No client's lease is shorter: see [`state::session::lease_of`].
    fn shortest_lease(&self) -> Millis;
    /// Closes the connections whose leases end within so long a silence.
    fn end_leases_within(&mut self, silence: Millis);
    /// When the leader last had a quorum, as far as this server knows.
    fn set_confirmed_at(&mut self, at: Moment);
    fn passwords(&mut self) -> (&mut Passwords, &TreeData);

    /// Hands over the requests of this server's clients that the leader has not been sent.
    fn forward(&mut self, send: &mut dyn FnMut(UpstreamMessage<'_>));
    /// The oldest open sync is answered, and all that it waited for is published.
    fn on_synced(&mut self);
    fn on_session_invalid(&mut self, session: SessionId);
    /// On a leader, renews a session. Elsewhere, remembers to tell the leader.
    fn touch(&mut self, session: SessionId, timeout_ms: i32);
    fn take_touched(&mut self) -> Vec<(SessionId, i32)>;
    fn unused_session_id(&mut self) -> SessionId;

    /// Whether applying a learner's request, or one that our clients have sent since the last call, may
    /// take longer than followers wait for a heartbeat.
    fn expects_long_step(&mut self, forwarded: Option<&Forwarded<'_>>) -> bool;
    /// Judges and applies the next request of this server's clients, expiry or removal of a node.
    /// Mid-txn, it goes on with that txn.
    fn prepare_local(&mut self, zxid: Zxid, reconfigure: Reconfigure<'_>) -> Option<Prepared>;
    /// Judges and applies a learner's write. `None` leaves the tree mid-txn.
    fn prepare(
        &mut self,
        zxid: Zxid,
        from: LinkId,
        write: Forwarded<'_>,
        who: &Identities,
        reconfigure: Reconfigure<'_>,
    ) -> Option<Bytes>;
    /// Moves a live session to a learner, and returns the txn that records the move.
    fn move_session(
        &mut self,
        zxid: Zxid,
        to: (LinkId, ServerId),
        session: SessionId,
        timeout_ms: i32,
    ) -> Option<Bytes>;
    /// Condemns the sessions that have run out, except those that a learner may still be serving.
    fn expire_sessions(&mut self, must_wait: &dyn Fn(Overdue) -> bool);
}

/// A session that has run out, as far as the leader has heard.
#[derive(Clone, Copy, Debug)]
pub struct Overdue {
    /// `None` if it may be connected to any learner.
    pub owner: Option<LinkId>,
    pub deadline: Moment,
    pub lease: Millis,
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

pub enum UpstreamMessage<'a> {
    Request(Forwarded<'a>, &'a [Identity]),
    Revalidate(SessionId, i32),
}

pub struct Prepared {
    pub txn: Option<Bytes>,
    /// The ledger now waits for [`Application::on_synced`].
    pub wants_sync: bool,
}
