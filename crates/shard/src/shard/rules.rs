//! Following the operator's rules as the tree changes: kicks, bans, and which limits apply to whom.

use std::mem;
use std::sync::Arc;

use proto::time::Time;
use proto::{SessionId, Zxid};
use state::messages::{ServingState, Submission};
use state::tree::TreeView;

use super::{Shard, ShardState};
use crate::client_limits::{Account, Ticket};
use crate::connection::{Conn, Pause};
use crate::disconnect_reason::DisconnectReason;
use crate::outbox::{DriverTask, KickedConnections};
use crate::rules::{Ban, Kick, KickTarget, Rule};
use crate::rules_in_force::RulesInForce;

impl Shard {
    /// Bans end by the time of day. Call this at the start, and again whenever that clock may have been set.
    pub fn set_wall_time(&mut self, Time { now, wall_ms }: Time) {
        self.state.rules.wall_offset_ms = wall_ms - now.0 as i64;
    }

    /// Ends a session, wherever it is connected, as if it had expired. A change of leader may lose the request.
    pub fn end_session(&mut self, session: SessionId) {
        self.state.outbox.submit(Submission::EndSession { session });
    }

    pub(super) fn forget_rules(&mut self) {
        let old = &self.state.rules;
        self.state.rules = RulesInForce {
            stops: old.stops + 1,
            wall_offset_ms: old.wall_offset_ms,
            ..RulesInForce::default()
        };
        self.state.watches.limit_subtrees(&[]);
    }

    /// Call this with each view that the rules must see, and each change of service.
    #[cold]
    pub(super) fn follow_rules(&mut self) {
        let Some(view) = self.state.view.clone().filter(|_| self.state.serving != ServingState::Down) else {
            return;
        };
        let rules = &self.state.rules;
        rules.on_view(&view);
        if rules.read_at != Some(view.rules_zxid()) {
            self.read_rules(&view);
        }
    }

    fn read_rules(&mut self, view: &TreeView) {
        let last_read = self.state.rules.read_at.replace(view.rules_zxid());
        let kicks_done = mem::take(&mut self.state.rules.kicks_done);
        let (mut accounts, mut bans) = (Vec::new(), Vec::new());
        for (node, rule) in Rule::all_in(view) {
            let state = &mut self.state;
            let stat = node.stat();
            match rule {
                Ok(Rule::Limit(limit)) => accounts.push(state.config.accounts.open(
                    limit,
                    stat.mzxid,
                    state.rules.stops,
                    view,
                    state.now,
                )),
                Ok(Rule::Ban(ban)) => bans.push(ban),
                Ok(Rule::Kick(kick)) => {
                    state.rules.kicks_done.push(stat.czxid);
                    if !kicks_done.contains(&stat.czxid) {
                        self.kick(node.path(), stat.czxid, kick);
                    }
                }
                Err(error) if state.index == 0 && Some(stat.mzxid) > last_read => {
                    tracing::warn!(
                        "ignoring the rule in {:?}: {}",
                        node.path(),
                        error.to_string().escape_debug()
                    )
                }
                Err(_) => {}
            }
        }
        // After the kicks, which report the connections that they close.
        self.set_bans(bans);
        self.set_accounts(accounts);
    }

    fn kick(&mut self, rule_path: &str, created: Zxid, kick: Kick) {
        let mut connections = Vec::new();
        for (_, conn) in &mut self.conns {
            let session = conn.claimed_session();
            // An operator's connection has no address of its own.
            let is_spared = conn.is_operator && kick.target != KickTarget::Session(session);
            if conn.is_known_to_replica() && !is_spared && kick.target.matches(conn.peer, session) {
                // A session that is being resumed has not shown its password yet.
                connections.push((conn.peer, conn.session));
                self.state.abort(conn, DisconnectReason::Kicked);
            }
        }
        let kicked = KickedConnections { rule_path: rule_path.into(), created, kick, connections };
        self.state.outbox.ask_driver(DriverTask::Kicked(kicked));
    }

    fn set_bans(&mut self, bans: Vec<Ban>) {
        let state = &mut self.state;
        if mem::replace(&mut state.rules.bans, bans) == state.rules.bans {
            return;
        }
        for (_, conn) in &mut self.conns {
            if conn.is_known_to_replica() && state.rules.keeps_out(conn, state.now) {
                state.abort(conn, DisconnectReason::Banned);
            }
        }
    }

    fn set_accounts(&mut self, accounts: Vec<Arc<Account>>) {
        let state = &mut self.state;
        if accounts.iter().map(Arc::as_ptr).eq(state.rules.accounts.iter().map(Arc::as_ptr)) {
            return;
        }
        state.watches.limit_subtrees(&accounts);
        state.rules.counts_ephemerals = accounts.iter().any(|account| account.ephemerals.is_some());
        state.rules.accounts = accounts;
        for (_, conn) in self.conns.iter_mut().filter(|(_, conn)| !conn.is_closed()) {
            state.apply_limits(conn);
            if let Some(limited) = &mut conn.limited {
                limited.ticket = Ticket::default();
            }
            if conn.pause == Some(Pause::Rate) {
                state.resume(conn);
            }
        }
    }
}

impl ShardState {
    /// Call this at a connection's handshake, and when it gains a session or an identity.
    pub fn apply_limits(&mut self, conn: &mut Conn) {
        let applies = |account: &&Arc<Account>| {
            let subject = &account.limit.subject;
            !conn.is_operator && (subject.is_subtree() || subject.is_client(conn.peer.ip(), &conn.identities))
        };
        let accounts = Vec::from_iter(self.rules.accounts.iter().filter(applies).cloned());
        if accounts.is_empty() && conn.limited.is_none() {
            return;
        }
        self.watches.limit_client(conn.id, &accounts);
        if conn.has_session() {
            let counts = accounts.iter().flat_map(|account| &account.ephemerals);
            counts.for_each(|count| count.add_session(conn.session));
        }
        conn.limited.get_or_insert_default().accounts = accounts;
    }

    /// For a connection that has closed, or that no limit applies to any more.
    pub fn drop_limits(&mut self, conn: &mut Conn) {
        if let Some(mut limited) = conn.limited.take() {
            self.slowed.set(conn.id, &mut limited.wake_at, None);
            self.watches.limit_client(conn.id, &[]);
        }
    }
}
