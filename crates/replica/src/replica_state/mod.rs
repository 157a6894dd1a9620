//! The tree and this server's clients, as Zab's [`Application`](zab::Application). Each field guards its own
//! invariants; each file here is one job that joins some of them.

mod apply;
mod forwarding;
mod propose;
mod replies;
mod roles;
mod sessions;
mod sliced_close;
mod submissions;
mod way_back;

use std::borrow::Cow;

use proto::time::{Moment, Time};
use proto::txn::TxnHeader;
use proto::{ServerId, Zxid};
use state::messages::{Batch, ServingState};
use state::session::{Passwords, SessionIds, SessionTracker};
use state::tree::{Tree, TreeView};
use zab::storage_commands::{Command, Recovered};
use zab::{Application, CommitStream, RoleChange, StateMachine, WayBackState};

use crate::activity::ReportedActivity;
use crate::clients::{InFlightRequest, LocalClients};
use crate::commit_stream::BatchBuilder;
use crate::leader_state::LeaderState;
use crate::metrics::ReplicaMetrics;
use crate::serving::Serving;
use crate::settings::Settings;
use crate::status::{Mode, Status};
use crate::txn_arena::TxnArena;

pub(crate) struct ReplicaState {
    settings: Settings,
    id: ServerId,
    time: Time,
    tree: Tree,
    /// The last state that the files show to be committed, until a newer one is.
    recovered_view: Option<TreeView>,
    /// The tree's digest less the leader's, when they were last compared.
    digest_error: u64,
    /// Set while the tree has only part of a closeSession.
    sliced_close: Option<SlicedClose>,
    /// One of our clients has asked for something that may delay heartbeats.
    may_outlast_heartbeat: bool,
    stream: BatchBuilder,
    serving: Serving,
    clients: LocalClients,
    /// Set on a leader, and on a standalone server.
    leader: Option<LeaderState>,
    local_sessions: SessionTracker<()>,
    session_ids: SessionIds,
    passwords: Passwords,
    way_back: WayBackState,
    activity: ReportedActivity,
    txn_arena: TxnArena,
    metrics: ReplicaMetrics,
    /// Reused for the body of each reply.
    reply_body: Vec<u8>,
}

enum SlicedClose {
    /// The log has the txn, and offers it again.
    Logged,
    /// Its digest is known, and it can be proposed, only at the end.
    Proposing { header: TxnHeader, listed: Option<Vec<Cow<'static, str>>>, awaited: Option<InFlightRequest> },
}

impl ReplicaState {
    pub fn new(settings: Settings, recovered: Recovered, time: Time) -> Self {
        let mut passwords = Passwords::new(settings.passwords.clone(), recovered.passwords.as_deref());
        passwords.set_time(time.now, time.wall_ms);
        // ZooKeeper numbers a standalone server's sessions as those of server 1.
        let id = settings.ensemble.as_ref().map_or(ServerId(1), |ensemble| ensemble.id);
        Self {
            id,
            time,
            tree: recovered.tree,
            recovered_view: recovered.committed_view,
            digest_error: 0,
            sliced_close: None,
            may_outlast_heartbeat: false,
            stream: BatchBuilder::default(),
            serving: Serving::new(id),
            clients: LocalClients::default(),
            leader: None,
            local_sessions: SessionTracker::new(settings.tick),
            session_ids: SessionIds::new(id, time.wall_ms),
            passwords,
            way_back: WayBackState::new(recovered.way_back),
            activity: ReportedActivity::new(settings.shards, time.now),
            txn_arena: TxnArena::default(),
            metrics: ReplicaMetrics::new(recovered.digest_mismatches),
            reply_body: Vec::new(),
            settings,
        }
    }

    pub fn now(&self) -> Moment {
        self.time.now
    }

    pub fn set_time(&mut self, time: Time) {
        self.time = time;
        self.passwords.set_time(time.now, time.wall_ms);
        if time.now >= self.serving.suspension_ends_at() {
            self.on_role_change(RoleChange::Down);
        }
    }

    pub fn on_reloaded(&mut self, recovered: Recovered) {
        self.replace_tree(recovered.tree);
        self.recovered_view = recovered.committed_view;
    }

    /// Tells storage of the newest committed state, for its next snapshot.
    pub fn report_commit(&mut self, storage: &mut Vec<Command>) {
        storage.extend(self.stream.take_unreported().map(Command::Committed));
    }

    pub fn take_batches(&mut self, batches: &mut Vec<Batch>) {
        self.stream.take_ready(batches);
    }

    /// Frees some of what only dropped views could see. Returns whether there is more.
    pub fn reclaim(&mut self) -> bool {
        self.tree.reclaim()
    }

    /// The shards' activity reports drive expiry, so that needs no deadline.
    pub fn deadline(&self) -> Moment {
        let scan_at = self.leader.as_ref().map(LeaderState::scan_at).filter(|&at| at > self.time.now);
        scan_at.unwrap_or(Moment::NEVER).min(self.serving.suspension_ends_at()).min(self.passwords.deadline())
    }

    pub fn serving_state(&self) -> ServingState {
        self.serving.state()
    }

    pub fn confirmed_at(&self) -> Option<Moment> {
        self.serving.confirmed_at()
    }

    pub fn is_leading(&self) -> bool {
        self.leader.is_some()
    }

    pub fn proposals(&self) -> u64 {
        self.metrics.counters.proposals
    }

    pub fn clients(&self) -> &LocalClients {
        &self.clients
    }

    /// As a standalone server would give it.
    pub fn status(&self) -> Status {
        Status {
            mode: Some(Mode::Standalone),
            zxid: self.last_committed().unwrap_or(self.tree.zxid()),
            global_sessions: self.tree.session_count(),
            local_sessions: self.local_sessions.count(),
            has_secret_passwords: self.passwords.are_secret(),
            is_way_back_open: self.way_back.is_open(),
            counters: self.metrics.counters,
            quota_refusals: self.metrics.quota_refusals().clone(),
            ..Status::default()
        }
    }

    #[cfg(feature = "faults")]
    pub fn corrupt_tree(&mut self, path: &str) {
        use proto::txn::{Change, Txn};
        let header = TxnHeader { zxid: self.tree.zxid(), ..TxnHeader::default() };
        let change = Change::SetData { path: path.into(), data: None, version: 99 };
        self.tree.apply(&Txn { header, change, digest: None }, &mut ());
    }
}

impl CommitStream for ReplicaState {
    fn seal(&mut self) {
        if self.sliced_close.is_none() {
            self.stream.seal(&mut self.tree);
        }
    }

    fn oldest_sealed(&self) -> Option<Zxid> {
        self.stream.oldest_sealed()
    }

    fn commit_oldest(&mut self) {
        self.stream.commit_oldest();
    }

    fn last_committed(&self) -> Option<Zxid> {
        self.stream.committed().map(|view| view.zxid())
    }

    fn view_at(&mut self, zxid: Zxid) -> TreeView {
        let view = if zxid == self.tree.zxid() && self.sliced_close.is_none() {
            Some(self.tree.freeze())
        } else {
            self.stream.committed().cloned()
        };
        view.filter(|view| view.zxid() == zxid).expect("a leader commits only whole batches")
    }
}
