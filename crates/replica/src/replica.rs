//! The replica as its driver sees it. In each turn the driver calls, in this order:
//!
//! 1. [`Replica::set_time`];
//! 2. the `on_*` methods and [`Replica::submit`], for whatever has happened;
//! 3. [`Replica::poll`], and then carries out the effects.
//!
//! The next turn is due at the next event, at [`Replica::deadline`], or at once if [`Replica::has_work`].

use proto::election::ReportDetail;
use proto::time::{Millis, Moment, Time};
use proto::{ServerId, Zxid};
use state::messages::{Batch, ServingState, Submission};
use zab::storage_commands::{Command, Completion, Recovered};
use zab::{
    self, Application, LinkId, NetCommand, Port, QuorumPeer, SaveMembers, Sessions, StateMachine, ZabState,
};

use crate::replica_state::ReplicaState;
use crate::settings::Settings;
use crate::standalone::Standalone;
use crate::status::{Deadline, Mode, ReplicaCounters, ReplicaProgress, RequestPlace, Status};

/// How often memory that only old views used is looked for, when no write does it.
const RECLAIM_GAP: Millis = Millis(100);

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
            let server = zab::ServerSettings {
                tick: settings.tick,
                reconfig_enabled: settings.prep.reconfig_enabled,
                field_limit: settings.prep.txn_limit,
                field_limit_of_3_4: settings.txn_limit_of_3_4,
                tree_options: recovered.tree.options(),
            };
            Box::new(QuorumPeer::new(ensemble, server, &recovered, time.now))
        });
        let mut state = ReplicaState::new(settings, recovered, time);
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
        self.state.set_time(time);
        self.peer().into_iter().for_each(|peer| peer.set_time(time.now));
    }

    pub fn submit(&mut self, submission: Submission) {
        self.state.submit(submission);
    }

    pub fn on_stored(&mut self, completion: Completion) {
        match (&mut self.consensus, completion) {
            (Consensus::Standalone(standalone), Completion::Logged(zxid)) => {
                standalone.on_logged(&mut self.state, zxid)
            }
            (Consensus::Ensemble(peer), Completion::Logged(zxid)) => peer.on_logged(zxid),
            (Consensus::Ensemble(peer), Completion::Done) => peer.on_stored(),
            (_, Completion::PasswordsSaved) => self.state.passwords().0.on_saved(),
            (_, Completion::WayBackSaved) => self.state.way_back().on_saved(),
            (Consensus::Ensemble(peer), Completion::Read(read, txns)) => peer.on_log_read(read, txns),
            (Consensus::Ensemble(peer), Completion::Reloaded(recovered)) => {
                peer.on_reloaded(&recovered);
                self.state.on_reloaded(*recovered);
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
        state.renew_passwords();
        match &mut self.consensus {
            Consensus::Standalone(standalone) => standalone.poll(state, &mut effects.storage),
            Consensus::Ensemble(peer) => {
                peer.poll(state);
                // It decides the format of any snapshot among the effects.
                state.way_back().save(&mut effects.storage);
                peer.take_effects(&mut effects.storage, &mut effects.net, &mut effects.member_saves);
                state.save_passwords(&mut effects.storage);
            }
        }
        state.report_commit(&mut effects.storage);
        self.take_batches(effects);
        if self.state.now() >= self.reclaim_at {
            self.has_garbage = self.state.reclaim();
            self.reclaim_at = self.state.now() + if self.has_garbage { Millis(1) } else { RECLAIM_GAP };
        }
    }

    /// What can be published already, without the work of a whole poll.
    pub fn take_batches(&mut self, effects: &mut Effects) {
        self.state.take_batches(&mut effects.batches);
    }

    /// Whether a txn is being applied in slices. The next poll, which does another, should come at once.
    pub fn has_work(&self) -> bool {
        self.state.is_mid_txn()
            && match &self.consensus {
                Consensus::Standalone(standalone) => !standalone.is_stopping(),
                Consensus::Ensemble(peer) => peer.is_applying(),
            }
    }

    pub fn deadline(&self) -> Moment {
        let own = self.state.deadline().min(if self.has_garbage { self.reclaim_at } else { Moment::NEVER });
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
        self.state.prepare_swap_back()
    }

    /// Closes the way back to ZooKeeper 3.4. Call it until it gives true, or a refusal.
    pub fn finish_migration(&mut self) -> Result<bool, &'static str> {
        self.state.finish_migration()
    }

    /// Finishes what is open and takes no more. Poll until `has_stopped`.
    pub fn stop(&mut self) {
        match &mut self.consensus {
            Consensus::Standalone(standalone) => standalone.stop(),
            Consensus::Ensemble(peer) => peer.stop(&mut self.state),
        }
    }

    pub fn has_stopped(&self) -> bool {
        match &self.consensus {
            Consensus::Standalone(standalone) => standalone.has_stopped(&self.state),
            Consensus::Ensemble(peer) => peer.has_stopped(),
        }
    }

    pub fn progress(&self) -> ReplicaProgress {
        let state = match &self.consensus {
            Consensus::Standalone(_) => ZabState::Broadcast,
            Consensus::Ensemble(peer) => peer.zab_state(),
        };
        ReplicaProgress { state, is_leading: self.state.is_leading(), proposals: self.state.proposals() }
    }

    /// When this server last knew that its leader had a quorum. `None` unless it serves writes.
    pub fn confirmed_at(&self) -> Option<Moment> {
        self.state.confirmed_at()
    }

    pub fn status(&self) -> Status {
        let common = self.state.status();
        let Consensus::Ensemble(peer) = &self.consensus else { return common };
        let peer = peer.status();
        let zab::PeerCounts { elections, diffs_sent, snaps_sent, proposals_received } = peer.counts;
        Status {
            mode: match self.state.serving_state() {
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
            history: peer.history,
            leader: peer.leader,
            membership: peer.members.to_string(),
            voters: peer.members.voters().count(),
            is_observer: peer.is_observer,
            refilling: peer.refilling,
            trouble: peer.trouble,
            leading: peer.leading,
            leader_silent_for: peer.leader_silent_for,
            observers: peer.observers,
            contacts: peer.contacts,
            counters: ReplicaCounters {
                elections,
                diffs_sent,
                snaps_sent,
                proposals_received,
                ..common.counters
            },
            ..common
        }
    }

    /// See [`QuorumPeer::ask_for_reports`].
    pub fn ask_for_reports(&mut self, detail: ReportDetail) -> Vec<ServerId> {
        self.peer().map_or_else(Vec::new, |peer| peer.ask_for_reports(detail))
    }

    pub fn send_report(&mut self, link: LinkId, report: &[u8]) {
        self.peer().into_iter().for_each(|peer| peer.send_report(link, report));
    }

    /// Of the writes and syncs of this server's clients that it has not applied, the place and age of the oldest.
    pub fn oldest_request(&self) -> Option<(RequestPlace, Millis)> {
        let (request, is_sent) = self.state.clients().oldest()?;
        let place = match &self.consensus {
            _ if self.state.serving_state() != ServingState::Serving => RequestPlace::Suspended,
            _ if !is_sent => RequestPlace::Queued,
            Consensus::Ensemble(peer)
                if !self.state.is_leading()
                    && !peer.is_proposed(self.state.applied(), request.session, request.cxid) =>
            {
                RequestPlace::Forwarded
            }
            _ if request.kind.makes_txn() => RequestPlace::Proposed,
            _ => RequestPlace::Confirming,
        };
        Some((place, self.state.now() - request.taken_at))
    }

    /// Whether this server decides on the txn's commit, and its own log lacks the txn.
    pub fn awaits_own_log(&self, uncommitted: Zxid) -> bool {
        match &self.consensus {
            Consensus::Standalone(_) => true,
            Consensus::Ensemble(peer) => self.state.is_leading() && peer.durable() < uncommitted,
        }
    }

    /// Changes a znode without a txn, as a fault in memory would.
    #[cfg(feature = "faults")]
    pub fn corrupt_tree(&mut self, path: &str) {
        self.state.corrupt_tree(path);
    }

    /// The sessions that this server would expire, soonest first.
    pub fn deadlines(&self) -> Vec<Deadline> {
        self.state.session_deadlines()
    }
}
