//! Simulated clients: they pipeline requests, ping and move between servers, over the real protocol.

use std::collections::VecDeque;

use proto::connect::ConnectRequest;
use proto::{SessionId, Zxid};
use state::messages::ConnId;
use testkit::frames;

use crate::checker::SentWrite;
use crate::event_queue::{Event, MS, Micros};
use crate::ids::ServerIndex;
use crate::layout::SESSION_TIMEOUT;
use crate::model::client::{Behaviour, ClientConn, SentRequest, SimClient};
use crate::op::Op;
use crate::sim::Sim;

const PING_GAP: Micros = SESSION_TIMEOUT.0 * MS / 4;

const READ_TIMEOUT: Micros = SESSION_TIMEOUT.0 * MS * 2 / 3;

const RECONNECT_GAP: Micros = 150 * MS;

impl Sim {
    pub fn add_client(&mut self, behaviour: Behaviour) -> usize {
        self.clients.push(SimClient { behaviour, ..SimClient::default() });
        self.plan_turn(self.clients.len() - 1, RECONNECT_GAP);
        self.clients.len() - 1
    }

    pub fn plan_turn(&mut self, client: usize, within: Micros) {
        self.clients[client].turn_at = self.events.now + self.random.u64(1..=within);
        self.events.at(self.clients[client].turn_at, Event::Turn(client));
    }

    fn is_listening(&self, node: ServerIndex) -> bool {
        self.servers[node].published.is_serving() && self.servers[node].paused_until <= self.events.now
    }

    fn can_send(&self, client: usize) -> bool {
        self.clients[client].conn.as_ref().is_some_and(|conn| conn.is_established && !conn.is_closing)
    }

    /// Whether a request would be read now. A real client cannot know that, so only scripts ask.
    pub fn may_send(&self, client: usize) -> bool {
        self.can_send(client)
            && self.clients[client].conn.as_ref().is_some_and(|conn| self.is_listening(conn.node))
    }

    pub fn on_turn(&mut self, client: usize) {
        if self.clients[client].turn_at != self.events.now {
            return;
        }
        self.give_up_if_overdue(client);
        let SimClient { behaviour, conn, .. } = &self.clients[client];
        match (conn, behaviour) {
            (None, Behaviour::Scripted) => {}
            (None, _) => self.find_server(client),
            (Some(_), _) if !self.can_send(client) => {}
            (Some(_), Behaviour::Busy) => self.act(client),
            (Some(conn), _) if conn.queue.is_empty() => self.send(client, Op::Ping),
            (Some(_), _) => {}
        }
        self.plan_turn(client, if self.may_send(client) { PING_GAP } else { RECONNECT_GAP });
    }

    pub fn give_up_if_overdue(&mut self, client: usize) {
        if self.clients[client]
            .conn
            .as_ref()
            .is_some_and(|conn| self.events.now >= conn.answered_at + READ_TIMEOUT)
        {
            self.hang_up_client(client);
        }
    }

    fn find_server(&mut self, client: usize) {
        let mut nodes = Vec::from_iter(self.layout.nodes());
        self.random.shuffle(&mut nodes);
        nodes.into_iter().any(|node| self.try_connect(client, node));
    }

    /// False if the server does not serve. Its shard may still turn the client away.
    pub fn try_connect(&mut self, client: usize, node: ServerIndex) -> bool {
        if !self.is_listening(node) {
            return false;
        }
        let id = self.accept_client(node);
        let own = &mut self.clients[client];
        own.connections += 1;
        own.answers.clear();
        own.conn = Some(ClientConn {
            node,
            id,
            is_established: false,
            queue: VecDeque::new(),
            opened_wall_ms: self.events.time().wall_ms,
            answered_at: self.events.now,
            last_xid: 0,
            last_set: None,
            synced_to: Zxid::ZERO,
            watched_mzxid: None,
            is_closing: false,
        });
        let hello = frames::hello(ConnectRequest {
            last_zxid_seen: own.last_seen,
            timeout_ms: SESSION_TIMEOUT.0 as i32,
            session: own.session.unwrap_or(SessionId::NONE),
            password: &own.password.0,
            read_only: Some(false),
        });
        self.write_to_server(client, &hello);
        true
    }

    fn write_to_server(&mut self, client: usize, bytes: &[u8]) {
        let &mut ClientConn { node, id, .. } = self.clients[client].conn();
        self.client_socket(node, id)
            .expect("a client hears of a close at once")
            .unread
            .extend_from_slice(bytes);
    }

    fn act(&mut self, client: usize) {
        for _ in 0..self.random.usize(1..6) {
            let op = Op::random(&mut self.random);
            self.send(client, op);
        }
        match self.random.u8(..60) {
            0 => self.send(client, Op::Close),
            1 => self.desert(client),
            2..6 => {
                // The old server may not notice that the client has gone.
                self.clients[client].conn.take_if(|_| self.random.bool());
                self.hang_up_client(client);
                self.find_server(client);
            }
            _ => {}
        }
    }

    /// Leaves its session to expire.
    pub fn desert(&mut self, client: usize) {
        let own = &mut self.clients[client];
        own.deserted.extend(own.session.take());
        self.hang_up_client(client);
    }

    pub fn send(&mut self, client: usize, op: Op) {
        assert!(self.can_send(client), "client {client} has no session to send on");
        let SimClient { conn: Some(conn), session: Some(session), .. } = &mut self.clients[client] else {
            return;
        };
        let serial = self.checker.writes.len();
        self.checker.writes.push(SentWrite { session: *session, needs: conn.last_set, committed_at: None });
        // Each connection counts from 1, as with kazoo.
        conn.last_xid += 1;
        let frame = op.encode(conn.last_xid, serial);
        conn.last_set = if matches!(op, Op::Set(_)) { Some(serial) } else { conn.last_set };
        conn.is_closing = op == Op::Close;
        let local_floor = self.servers[conn.node].published.zxid;
        conn.queue.push_back(SentRequest {
            op,
            xid: conn.last_xid,
            serial,
            floor: self.checker.tip(),
            local_floor,
        });
        let (node, id) = (conn.node, conn.id);
        self.write_to_server(client, &frame);
        self.maybe_transfer(node, id);
    }

    pub fn owner_of(&self, node: ServerIndex, id: ConnId) -> Option<usize> {
        self.clients
            .iter()
            .position(|client| client.conn.as_ref().is_some_and(|conn| conn.node == node && conn.id == id))
    }

    fn hang_up_client(&mut self, client: usize) {
        if let Some(&ClientConn { node, id, .. }) = self.clients[client].conn.as_ref() {
            self.disconnect(node, id);
        }
    }

    /// The client's end of a connection closes, whichever side began that.
    pub fn disconnect(&mut self, node: ServerIndex, conn: ConnId) {
        if let Some(socket) = self.client_socket(node, conn) {
            socket.has_fin = true;
        }
        if let Some(client) = self.owner_of(node, conn) {
            tracing::info!("client {client} is disconnected");
            self.clients[client].conn = None;
            self.plan_turn(client, RECONNECT_GAP);
        }
    }
}
