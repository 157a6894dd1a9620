//! The checks at the end of a run: service returns, and all replicas are the same.

use proto::membership::Membership;
use proto::txn::Txn;
use proto::{ErrorCode, Stat};
use state::tree::{TreeData, path};

use super::layout::{QUORUM_PORT, member_line};
use super::op::Op;
use crate::event_queue::{MS, Micros};
use crate::ids::{ServerIndex, id_of, node_of};
use crate::model::client::Behaviour;
use crate::model::server::Crash;
use crate::sim::Sim;

/// How long anything may take once nothing goes wrong.
pub const WAIT_MAX: Micros = 30_000 * MS;

impl Sim {
    /// Looks only now and then, so `is_done` may be costly, and may act.
    #[track_caller]
    pub fn await_that(&mut self, what: &str, mut is_done: impl FnMut(&mut Self) -> bool) {
        let end = self.events.now + WAIT_MAX;
        while !is_done(self) {
            assert!(self.events.now < end, "gave up waiting until {what}\n{}", self.describe());
            self.run_for(20 * MS);
        }
    }

    pub fn describe(&self) -> String {
        let line = |node: ServerIndex| match self.servers[node].status() {
            Some(it) => format!(
                "{}: {} {:?} {} {:?} {:?}\n",
                id_of(node),
                it.peer_state,
                it.leader,
                it.zxid,
                it.membership,
                it.trouble
            ),
            None => format!("{}: down\n", id_of(node)),
        };
        self.layout.nodes().map(line).collect()
    }

    /// The members that run, or the standalone server.
    fn replicas(&self) -> Vec<ServerIndex> {
        let members = self.checker.members.members().map(|member| node_of(member.id));
        members.chain((self.layout.voters == 0).then_some(0)).filter(|&node| self.is_running(node)).collect()
    }

    pub fn is_up_to_date(&self, node: ServerIndex) -> bool {
        let server = &self.servers[node];
        let leads = || !self.layout.leader_serves && server.status().is_some_and(|it| it.leading.is_some());
        server.published.zxid == self.checker.tip() && (server.published.is_serving() || leads())
    }

    /// Waits until every member that runs serves the whole history, and compares them with it.
    #[track_caller]
    pub fn settle(&mut self) {
        self.await_that("all members serve the whole history", |sim| {
            sim.replicas().into_iter().all(|node| sim.is_up_to_date(node))
        });
        for node in self.replicas() {
            let server = &self.servers[node];
            assert_same(server.published.view.as_ref().unwrap(), &self.checker.tree, node);
            let status = server.status().unwrap();
            assert!(status.counters.digest_mismatches == 0 || server.was_damaged);
            assert_eq!(status.trouble, None);
            let members = Membership::parse(&status.membership).unwrap();
            assert!(members.voters().eq(self.checker.members.voters()), "other voters\n{}", self.describe());
        }
    }

    /// Ends all faults, and waits until each client has had a write carried out.
    pub fn expect_service(&mut self) {
        self.heal();
        for node in self.layout.nodes() {
            let server = &mut self.servers[node];
            server.crash_after_effects = None;
            server.stalled_until = 0;
            if server.holds_backup {
                self.kill(node, Crash::Kill);
                self.ask_for_refill(node);
            }
            self.start(node);
        }
        self.clients.iter_mut().for_each(|client| client.behaviour = Behaviour::Idle);
        let mut operator_comes_at = Some(self.events.now + WAIT_MAX / 2);
        for client in 0..self.clients.len() {
            let first = self.checker.writes.len();
            self.await_that("a write is carried out", |sim| {
                if operator_comes_at.take_if(|at| sim.events.now >= *at).is_some() {
                    sim.restart_joiners_as_participants();
                }
                let own = &sim.clients[client];
                let is_idle = own.conn.as_ref().is_some_and(|conn| !conn.is_waiting());
                let is_done = sim.checker.writes[first..].iter().any(|write| write.committed_at.is_some());
                if is_done && is_idle && own.answers.last().is_some_and(|&(err, _)| err == ErrorCode::Ok) {
                    return true;
                }
                if is_idle && sim.may_send(client) {
                    sim.send(client, Op::Set(0));
                }
                false
            });
        }
        self.await_that("all servers run", |sim| sim.layout.nodes().all(|node| sim.is_running(node)));
    }

    /// An open reconfig may need the vote of a joiner that was restarted as an observer before it
    /// had logged that reconfig. Only an operator can end that wait.
    fn restart_joiners_as_participants(&mut self) {
        for node in self.layout.nodes() {
            let is_observer = self.servers[node].status().is_some_and(|status| status.is_observer);
            if is_observer && self.checker.members.member(id_of(node)).is_none() {
                self.kill(node, Crash::Kill);
                let members = &mut self.servers[node].members;
                let line = member_line(node, QUORUM_PORT, true);
                *members = Membership::parse(&format!("{members}\n{line}")).unwrap();
                self.start(node);
            }
        }
    }

    pub fn expect_deserted_sessions_to_expire(&mut self) {
        self.await_that("deserted sessions expire", |sim| {
            let mut deserted = sim.clients.iter().flat_map(|client| &client.deserted);
            deserted.all(|&session| sim.checker.tree.session_timeout(session).is_none())
        });
    }

    /// Where nothing is purged or damaged, each txn that a server has logged is still in its files.
    pub fn expect_nothing_destroyed(&self) {
        for node in self.layout.nodes().filter(|&node| !self.servers[node].was_damaged) {
            let bytes = self.bytes_on_disk(node, "");
            let destroyed =
                self.servers[node].logged.iter().find(|txn| memchr::memmem::find(&bytes, txn).is_none());
            assert_eq!(
                destroyed.map(|txn| Txn::decode(txn).unwrap().header),
                None,
                "on server {}",
                id_of(node)
            );
        }
    }

    /// What is left on the disks must be the whole history.
    #[track_caller]
    pub fn restart_all_and_settle(&mut self) {
        let running: Vec<_> = self.layout.nodes().filter(|&node| self.is_running(node)).collect();
        running.iter().for_each(|&node| self.kill(node, Crash::PowerCut));
        running.iter().for_each(|&node| self.start(node));
        self.settle();
    }
}

fn assert_same(replica: &TreeData, history: &TreeData, node: ServerIndex) {
    let id = id_of(node);
    assert_eq!(replica.node_count(), history.node_count(), "server {id}");
    assert!(replica.sessions().eq(history.sessions()), "server {id} has other sessions");
    assert!(replica.ephemerals().eq(history.ephemerals()), "server {id} has other ephemerals");
    for expected in history.subtree("/") {
        let path = expected.path();
        let found = replica.get(path).unwrap_or_else(|| panic!("server {id} lacks {path:?}"));
        // Until a reconfig, each server writes the membership there by itself.
        if path != path::CONFIG || expected.stat() != (Stat { aversion: -1, ..Stat::default() }) {
            assert_eq!(
                (found.data(), found.stat(), replica.acl_of(found)),
                (expected.data(), expected.stat(), history.acl_of(expected)),
                "{path:?} on server {id}"
            );
        }
    }
}
