//! Session passwords, as they turn secret and public again.

use state::session::Password;

use super::{A, B, C, D};
use crate::event_queue::MS;
use crate::ids::ServerIndex;
use crate::layout::{LONG_SYNC_LIMIT, Layout, SESSION_TIMEOUT};
use crate::model::client::{Behaviour, SimClient};
use crate::model::server::{Crash, Input};
use crate::sim::Sim;

impl Sim {
    fn has_public_password(&self, client: usize) -> bool {
        self.clients[client].password == Password::public(self.clients[client].session.unwrap())
    }

    /// Whether a stranger who computes ZooKeeper's password takes the session from its client.
    fn is_taken_over(&mut self, client: usize, node: ServerIndex) -> bool {
        let session = self.clients[client].session.unwrap();
        let impostor = self.add_client(Behaviour::Scripted);
        self.clients[impostor] = SimClient {
            session: Some(session),
            password: Password::public(session),
            is_impostor: true,
            ..SimClient::default()
        };
        assert!(self.try_connect(impostor, node));
        self.run_for(50 * MS);
        !self.is_connected(client)
    }

    fn resume_on(&mut self, client: usize, node: ServerIndex) {
        self.clients[client].conn = None;
        assert!(self.try_connect(client, node));
        self.run_until(|sim| sim.may_send(client));
    }

    fn await_secret_passwords(&mut self, nodes: &[ServerIndex]) {
        self.await_that("passwords are secret", |sim| {
            nodes.iter().all(|&node| sim.status(node).has_secret_passwords)
        });
    }
}

#[test]
fn a_new_session_is_safe_on_every_member_and_after_a_power_cut() {
    let mut sim = Sim::serving(Layout { observers: 1, has_observer_masters: true, ..Layout::of(3) });
    sim.await_secret_passwords(&[A, B, C, D]);
    let client = sim.client_on(D);
    sim.restart_all_and_settle();
    sim.resume_on(client, A);
    assert!([A, B, C, D].into_iter().all(|node| !sim.is_taken_over(client, node)));
}

#[test]
fn an_older_session_is_safe_once_it_has_resumed() {
    let mut sim = Sim::led_by(B, Layout::of(3), &[A, B]);
    let [stays, resumes] = [A, A].map(|node| sim.client_on(node));
    assert!(sim.has_public_password(stays), "the third voter may be a ZooKeeper");
    sim.start(C);
    sim.await_secret_passwords(&[A, B, C]);
    sim.settle();
    sim.resume_on(resumes, C);
    sim.run_for(SESSION_TIMEOUT.0 * MS);
    sim.restart_all_and_settle();
    [stays, resumes].into_iter().for_each(|client| sim.resume_on(client, A));
    assert!(!sim.is_taken_over(resumes, B));
}

#[test]
fn an_older_session_that_stays_connected_is_made_to_resume() {
    let mut sim = Sim::led_by(B, Layout::of(3), &[A, B]);
    let client = sim.client_on(A);
    sim.clients[client].behaviour = Behaviour::Idle;
    sim.start(C);
    sim.run_for(65_000 * MS);
    assert!(sim.clients[client].connections == 2 && !sim.is_taken_over(client, B));
}

#[test]
fn one_command_on_any_member_gives_every_session_its_public_password() {
    let mut sim = Sim::serving(Layout::of(3));
    sim.await_secret_passwords(&[A, B, C]);
    let clients = [A, B, C].map(|node| sim.client_on(node));
    clients.iter().for_each(|&client| sim.clients[client].behaviour = Behaviour::Idle);
    sim.await_that("it is done", |sim| {
        sim.post(A, Input::SwapBack);
        sim.process(A).sequencer.replica_mut().prepare_swap_back() == Some(0)
    });
    assert!(clients.iter().all(|&client| sim.has_public_password(client)));
    sim.restart_all_and_settle();
    assert!(!sim.status(C).has_secret_passwords && sim.checker.expired.is_empty());
}

#[test]
fn a_zookeeper_that_joins_unannounced_waits_until_clients_have_public_passwords() {
    let mut sim = Sim::serving(Layout::of(3));
    sim.await_secret_passwords(&[A, B, C]);
    let clients = [A, B, C].map(|node| sim.client_on(node));
    clients.iter().for_each(|&client| sim.clients[client].behaviour = Behaviour::Idle);
    sim.kill(A, Crash::Kill);
    sim.layout.disguised = 1 << A;
    sim.start(A);
    sim.run_until(|sim| sim.servers[A].published.is_serving());
    assert!(clients.iter().all(|&client| sim.has_public_password(client)));
}

#[test]
fn a_member_that_has_missed_a_swap_back_ends_no_session() {
    let mut sim = Sim::serving(Layout { sync_limit: LONG_SYNC_LIMIT, ..Layout::of(3) });
    sim.await_secret_passwords(&[A, B, C]);
    let client = sim.client_on(C);
    sim.split(&[A]);
    sim.post(C, Input::SwapBack);
    sim.run_for(1100 * MS);
    sim.resume_on(client, C);
    assert!(sim.has_public_password(client));
    sim.clients[client].conn = None;
    assert!(sim.try_connect(client, A));
    sim.run_for(50 * MS);
    sim.resume_on(client, B);
}
