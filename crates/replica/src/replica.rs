//! One state machine over the tree, Prep, sessions and Zab: events in, effects out. No I/O.
//!
//! The driver sets the time, reports what has happened, calls [`Replica::poll`] and carries out the
//! effects. It does so again at the next event, or at [`Replica::deadline`].

use proto::time::{Millis, Moment};
use proto::{ServerId, Zxid};
use state::messages::{Batch, ServingState, Submission};
use zab::storage_commands::{Command, Completion, Recovered};
use zab::{
    Application, LinkId, NetCommand, Port, QuorumPeer, SaveMembers, ZabState, {self},
};

use crate::replica_state::ReplicaState;
use crate::settings::Settings;
use crate::standalone::Standalone;
use crate::status::{Counters, Deadline, Mode, Progress, Status};

/// How often memory that only old roots used is looked for, when no write does it.
const RECLAIM_GAP: Millis = Millis(100);

/// For how long [`Replica::prepare_swap_back`] keeps passwords public, even with no ZooKeeper in sight.
const SWAP_BACK_TIME: Millis = Millis(2 * 60 * 60 * 1000);

#[derive(Clone, Copy, Debug)]
pub struct Time {
    pub now: Moment,
    pub wall_ms: i64,
}

/// What the replica wants done, each list in order.
#[derive(Debug, Default)]
pub struct Effects {
    pub storage: Vec<Command>,
    pub net: Vec<NetCommand>,
    pub member_saves: Vec<SaveMembers>,
    /// For every shard.
    pub batches: Vec<Batch>,
}

/// What has happened on a link to another server.
#[derive(Clone, Copy, Debug)]
pub enum LinkEvent<'a> {
    /// A link that we dialled is up.
    Connected,
    Received(&'a [u8]),
    /// So many more of the bytes given to `Send` have left.
    Sent(usize),
    /// It closed, or could not be made. The driver has forgotten it.
    Closed,
}

enum Consensus {
    Standalone(Standalone),
    Ensemble(Box<QuorumPeer>),
}

pub struct Replica {
    state: ReplicaState,
    consensus: Consensus,
    reclaim_at: Moment,
    has_garbage: bool,
}

impl Replica {
    pub fn new(settings: Settings, recovered: Recovered, time: Time) -> Self {
        let peer = settings.ensemble.clone().map(|ensemble| {
            let shared = zab::ServerSettings {
                tick: settings.tick,
                reconfig_enabled: settings.prep.reconfig_enabled,
                field_limit: settings.prep.txn_limit,
                tree_options: recovered.tree.options(),
            };
            Box::new(QuorumPeer::new(ensemble, shared, &recovered, time.now))
        });
        let mut state = ReplicaState::new(settings, recovered.tree, recovered.passwords.as_deref(), time);
        state.recovered_view = recovered.committed_view.filter(|_| peer.is_some());
        state.counters.digest_mismatches = recovered.digest_mismatches;
        let consensus =
            peer.map_or_else(|| Consensus::Standalone(Standalone::new(&mut state)), Consensus::Ensemble);
        Self { state, consensus, reclaim_at: time.now, has_garbage: false }
    }

    fn peer(&mut self) -> Option<&mut QuorumPeer> {
        match &mut self.consensus {
            Consensus::Standalone(_) => None,
            Consensus::Ensemble(peer) => Some(peer),
        }
    }

    pub fn set_time(&mut self, time: Time) {
        self.state.time = time;
        self.state.passwords.set_time(time.now, time.wall_ms);
        self.peer().into_iter().for_each(|peer| peer.set_time(time.now));
        if time.now >= self.state.suspension_ends_at() {
            self.state.suspend(None);
        }
    }

    pub fn submit(&mut self, submission: Submission) {
        self.state.submit(submission);
    }

    pub fn on_stored(&mut self, completion: Completion) {
        match (&mut self.consensus, completion) {
            (Consensus::Standalone(standalone), Completion::Logged(zxid)) => {
                standalone.durable = zxid;
                standalone.publish(&mut self.state);
            }
            (Consensus::Ensemble(peer), Completion::Logged(zxid)) => peer.on_logged(zxid),
            (Consensus::Ensemble(peer), Completion::Done) => peer.on_stored(),
            (_, Completion::PasswordsSaved) => self.state.passwords.on_saved(),
            (Consensus::Ensemble(peer), Completion::Read(read, txns)) => peer.on_log_read(read, txns),
            (Consensus::Ensemble(peer), Completion::Reloaded(recovered)) => {
                peer.on_reloaded(&recovered);
                self.state.replace_tree(recovered.tree);
                self.state.recovered_view = recovered.committed_view;
            }
            (Consensus::Standalone(_), _) => unreachable!("a standalone server only appends"),
        }
    }

    pub fn on_members_saved(&mut self) {
        self.peer().into_iter().for_each(QuorumPeer::on_members_saved);
    }

    /// The driver is not reading the links for now, so their silence means nothing.
    pub fn on_not_reading(&mut self) {
        self.peer().into_iter().for_each(QuorumPeer::on_not_reading);
    }

    /// `None` refuses the connection.
    pub fn on_accepted(&mut self, port: Port) -> Option<LinkId> {
        self.peer()?.on_accepted(port)
    }

    /// Events on a link that the replica has closed are ignored.
    pub fn on_link(&mut self, link: LinkId, event: LinkEvent<'_>) {
        let Consensus::Ensemble(peer) = &mut self.consensus else { return };
        match event {
            LinkEvent::Connected => peer.on_connected(link),
            LinkEvent::Received(bytes) => peer.on_received(link, bytes, &mut self.state),
            LinkEvent::Sent(bytes) => peer.on_sent(link, bytes),
            LinkEvent::Closed => peer.on_closed(link, &mut self.state),
        }
    }

    /// Does all that the events so far allow, and adds what comes of it to `effects`.
    pub fn poll(&mut self, effects: &mut Effects) {
        let state = &mut self.state;
        state.expire_local_sessions();
        if let Some(count) = state.passwords.take_resumes() {
            let outdated = Some(!state.passwords.are_secret());
            if state.close_where(count, |client| client.has_secret == outdated) == count {
                state.passwords.resume_more();
            }
        }
        match &mut self.consensus {
            Consensus::Standalone(standalone) => standalone.poll(state, &mut effects.storage),
            Consensus::Ensemble(peer) => {
                peer.poll(state);
                peer.take_effects(&mut effects.storage, &mut effects.net, &mut effects.member_saves);
                state.save_passwords(&mut effects.storage);
            }
        }
        if std::mem::take(&mut state.stream.commit_unreported) {
            effects.storage.extend(state.stream.published.clone().map(Command::Committed));
        }
        self.take_batches(effects);
        if self.state.time.now >= self.reclaim_at {
            self.has_garbage = self.state.tree.reclaim();
            self.reclaim_at = self.state.time.now + if self.has_garbage { Millis(1) } else { RECLAIM_GAP };
        }
    }

    /// What can be published already, without the work of a whole poll.
    pub fn take_batches(&mut self, effects: &mut Effects) {
        effects.batches.append(&mut self.state.stream.ready);
    }

    /// Whether a txn is being applied in slices. The next poll, which does another, should come at once.
    pub fn has_work(&self) -> bool {
        self.state.is_mid_txn()
            && match &self.consensus {
                Consensus::Standalone(standalone) => !standalone.is_stopping,
                Consensus::Ensemble(peer) => peer.is_applying(),
            }
    }

    /// The shards' activity reports drive expiry, so that needs no deadline.
    pub fn deadline(&self) -> Moment {
        let now = self.state.time.now;
        let scan_at = self.state.leader.as_ref().map(|leader| leader.scan_at).filter(|&at| at > now);
        let own = [scan_at, self.has_garbage.then_some(self.reclaim_at)]
            .into_iter()
            .flatten()
            .fold(self.state.suspension_ends_at().min(self.state.passwords.deadline()), Moment::min);
        match &self.consensus {
            Consensus::Standalone(_) => own,
            Consensus::Ensemble(peer) => own.min(peer.deadline()),
        }
    }

    /// Asks this leader to hand over, to `successor` or to any follower that has everything.
    pub fn hand_over(&mut self, successor: Option<ServerId>) -> Result<(), &'static str> {
        self.peer().ok_or("this server is standalone")?.hand_over(successor)
    }

    /// Has every session take the password that ZooKeeper knows. Call it until it gives 0: the number of
    /// sessions that may lack that, or `None` until the leader has begun.
    pub fn prepare_swap_back(&mut self) -> Option<usize> {
        let ReplicaState { passwords, tree, has_leader, .. } = &mut self.state;
        passwords.want_public_for(SWAP_BACK_TIME);
        let has_begun =
            *has_leader && passwords.stays_public_for(Millis(SWAP_BACK_TIME.0 / 2)) && passwords.is_stored();
        has_begun.then(|| passwords.secret_sessions(tree).count())
    }

    /// Finishes what is open and takes no more. Poll until `has_stopped`.
    pub fn stop(&mut self) {
        match &mut self.consensus {
            Consensus::Standalone(standalone) => standalone.is_stopping = true,
            Consensus::Ensemble(peer) => peer.stop(&mut self.state),
        }
    }

    pub fn has_stopped(&self) -> bool {
        match &self.consensus {
            Consensus::Standalone(standalone) => {
                standalone.is_stopping && standalone.durable == self.state.applied()
            }
            Consensus::Ensemble(peer) => peer.has_stopped(),
        }
    }

    pub fn progress(&self) -> Progress {
        let state = match &self.consensus {
            Consensus::Standalone(_) => ZabState::Broadcast,
            Consensus::Ensemble(peer) => peer.zab_state(),
        };
        Progress { state, is_leading: self.state.leader.is_some(), proposals: self.state.counters.proposals }
    }

    pub fn status(&self) -> Status {
        let state = &self.state;
        let common = Status {
            mode: Some(Mode::Standalone),
            zxid: state.stream.published.as_ref().map_or(state.applied(), |view| view.zxid()),
            global_sessions: state.tree.session_count(),
            local_sessions: state.local_sessions.count(),
            has_secret_passwords: state.passwords.are_secret(),
            counters: state.counters,
            quota_refusals: state.quota_refusals.clone(),
            ..Status::default()
        };
        let Consensus::Ensemble(peer) = &self.consensus else { return common };
        let peer = peer.status();
        let zab::PeerCounts { elections, diffs_sent, snaps_sent } = peer.counts;
        Status {
            mode: match state.serving {
                ServingState::Down | ServingState::Suspended { .. } => None,
                ServingState::ReadOnly => Some(Mode::ReadOnly),
                ServingState::Serving if peer.leading.is_some() => Some(Mode::Leader),
                ServingState::Serving => Some(if peer.is_observer { Mode::Observer } else { Mode::Follower }),
            },
            zxid: if peer.leading.is_some() {
                common.zxid.max(Zxid::new(peer.epoch, 0))
            } else {
                common.zxid
            },
            peer_state: peer.state,
            epoch: peer.epoch,
            leader: peer.leader,
            membership: peer.members.to_string(),
            voters: peer.members.voters().count(),
            is_observer: peer.is_observer,
            refilling: peer.refilling,
            trouble: peer.trouble,
            leading: peer.leading,
            counters: Counters { elections, diffs_sent, snaps_sent, ..state.counters },
            ..common
        }
    }

    /// Changes a znode without a txn, as a fault in memory would.
    #[cfg(feature = "faults")]
    pub fn spoil_tree(&mut self, path: &str) {
        use proto::txn::{Change, Txn, TxnHeader};
        let header = TxnHeader { zxid: self.state.applied(), ..TxnHeader::default() };
        let change = Change::SetData { path: path.into(), data: None, version: 99 };
        self.state.tree.apply(&Txn { header, change, digest: None }, &mut ());
    }

    /// The sessions that this server would expire, soonest first.
    pub fn deadlines(&self) -> Vec<Deadline> {
        let global = self.state.leader.iter().flat_map(|leader| leader.sessions.deadlines());
        let mut all: Vec<_> = global
            .chain(self.state.local_sessions.deadlines())
            .map(|(at, session)| Deadline { session, at })
            .collect();
        all.sort_by_key(|deadline| deadline.at);
        all
    }
}
