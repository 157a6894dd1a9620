//! Model clients: they pipeline requests, ping, move between servers, and check every answer.

use std::collections::VecDeque;
use std::sync::Arc;

use proto::time::Millis;
use proto::txn::Change;
use proto::{ErrorCode, SessionId, Zxid};
use replica::LocalSessions;
use state::messages::{ConnId, Request, SUSPENSION_LIMIT, ServingState, Submission};
use state::session::Password;

use super::layout::SESSION_TIMEOUT;
use super::op::{Op, serial_in};
use super::server::Input;
use super::{Node, Sim};
use crate::checker::SentWrite;
use crate::event_queue::{Event, MS, Micros};

const PING_GAP: Micros = SESSION_TIMEOUT.0 * MS / 4;
const READ_TIMEOUT: Micros = SESSION_TIMEOUT.0 * MS * 2 / 3;
const RECONNECT_GAP: Micros = 150 * MS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Behaviour {
    /// Pings while it is connected, and otherwise does what a scenario says.
    #[default]
    Scripted,
    /// Also finds a server whenever it has none.
    Idle,
    /// Also sends random requests, moves, and ends its session.
    Busy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parting {
    Closed,
    /// The session is over.
    Expired,
}

#[derive(Default)]
pub struct Client {
    pub behaviour: Behaviour,
    pub session: Option<SessionId>,
    pub password: Password,
    pub conn: Option<Conn>,
    /// The answers on its latest connection.
    pub answers: Vec<(ErrorCode, Zxid)>,
    pub connections: u32,
    /// The sessions that it has left to expire.
    pub deserted: Vec<SessionId>,
    last_seen: Zxid,
    turn_at: Micros,
}

pub struct Conn {
    pub node: Node,
    pub id: ConnId,
    pub is_established: bool,
    pub queue: VecDeque<Asked>,
    opened_wall_ms: i64,
    answered_at: Micros,
    last_set: Option<usize>,
    is_closing: bool,
}

pub struct Asked {
    op: Op,
    serial: usize,
    /// All that any server had published when it was sent.
    floor: Zxid,
}

impl Sim {
    pub fn add_client(&mut self, behaviour: Behaviour) -> usize {
        self.clients.push(Client { behaviour, ..Client::default() });
        self.plan_turn(self.clients.len() - 1, RECONNECT_GAP);
        self.clients.len() - 1
    }

    pub fn plan_turn(&mut self, client: usize, within: Micros) {
        self.clients[client].turn_at = self.events.now + self.random.u64(1..=within);
        self.events.at(self.clients[client].turn_at, Event::Turn(client));
    }

    /// Whether the server's shard would read from a connection.
    fn is_listening(&self, node: Node) -> bool {
        self.servers[node].shard.is_serving() && self.servers[node].paused_until <= self.events.now
    }

    pub fn may_send(&self, client: usize) -> bool {
        let conn = self.clients[client].conn.as_ref();
        conn.is_some_and(|conn| conn.is_established && !conn.is_closing && self.is_listening(conn.node))
    }

    pub fn on_turn(&mut self, client: usize) {
        let (Client { behaviour, turn_at, conn, .. }, now) = (&self.clients[client], self.events.now);
        if *turn_at != now {
            return;
        }
        let (behaviour, conn) =
            (*behaviour, conn.as_ref().map(|conn| (conn.id, self.has_waited_too_long(conn))));
        match conn {
            Some((conn, true)) => self.part(conn, Parting::Closed),
            Some(_) if !self.may_send(client) => {}
            Some((conn, _)) if behaviour == Behaviour::Busy => self.act(client, conn),
            Some(_) => self.hear(client),
            None if behaviour == Behaviour::Scripted => {}
            None => self.find_server(client),
        }
        self.plan_turn(client, if self.may_send(client) { PING_GAP } else { RECONNECT_GAP });
    }

    fn has_waited_too_long(&self, conn: &Conn) -> bool {
        let hold = Millis(SESSION_TIMEOUT.0 / 3).min(SUSPENSION_LIMIT);
        match self.servers[conn.node].shard.service {
            ServingState::Suspended { since } if self.events.time().now >= since + hold => true,
            _ => self.events.now >= conn.answered_at + READ_TIMEOUT,
        }
    }

    fn find_server(&mut self, client: usize) {
        let mut nodes = Vec::from_iter(self.layout.nodes());
        self.random.shuffle(&mut nodes);
        nodes.into_iter().any(|node| self.try_connect(client, node));
    }

    /// False if the shard turns the client away.
    pub fn try_connect(&mut self, client: usize, node: Node) -> bool {
        if !self.is_listening(node) || self.servers[node].shard.zxid() < self.clients[client].last_seen {
            return false;
        }
        let own = &mut self.clients[client];
        own.connections += 1;
        own.answers.clear();
        let id = ConnId { shard: 0, slot: client as u32, generation: own.connections };
        own.conn = Some(Conn {
            node,
            id,
            is_established: false,
            queue: VecDeque::new(),
            opened_wall_ms: self.events.time().wall_ms,
            answered_at: self.events.now,
            last_set: None,
            is_closing: false,
        });
        let resume = own.session.map(|session| (session, own.password));
        let connect = Submission::Connect { conn: id, resume, timeout_ms: SESSION_TIMEOUT.0 as i32 };
        self.post(node, Input::Submitted(connect));
        true
    }

    fn act(&mut self, client: usize, conn: ConnId) {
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
                self.part(conn, Parting::Closed);
                self.find_server(client);
            }
            _ => {}
        }
    }

    /// Leaves without a word.
    pub fn desert(&mut self, client: usize) {
        let own = &mut self.clients[client];
        own.deserted.extend(own.session.take());
        own.conn.as_ref().map(|conn| conn.id).into_iter().for_each(|conn| self.part(conn, Parting::Closed));
    }

    /// The shard reads something from the client. If that is a ping, it may answer at once.
    fn hear(&mut self, client: usize) {
        let Client { conn: Some(conn), session: Some(session), .. } = &mut self.clients[client] else {
            return;
        };
        self.servers[conn.node].shard.heard.push((*session, self.events.time().now));
        if conn.queue.is_empty() {
            // It would take itself for the holder of locks that others can now take.
            assert!(
                !self.checker.expired.contains(session),
                "{session} has expired, but its ping is answered"
            );
            conn.answered_at = self.events.now;
        }
    }

    pub fn send(&mut self, client: usize, op: Op) {
        assert!(self.may_send(client), "client {client} is not being served");
        self.hear(client);
        let Client { conn: Some(conn), session: Some(session), answers, .. } = &mut self.clients[client]
        else {
            return;
        };
        let (serial, session, node) = (self.checker.writes.len(), *session, conn.node);
        self.checker.writes.push(SentWrite { session, needs: conn.last_set, committed_at: None });
        let request = op.encode(serial).map(|(opcode, body)| Request {
            conn: conn.id,
            session,
            // Each connection counts from 1, as with kazoo.
            xid: (answers.len() + conn.queue.len()) as i32 + 1,
            opcode,
            body,
            identities: Arc::default(),
            follows_read: conn.queue.back().is_some_and(|last| last.op == Op::Read),
        });
        conn.last_set = if matches!(op, Op::Set(_)) { Some(serial) } else { conn.last_set };
        conn.is_closing = op == Op::Close;
        conn.queue.push_back(Asked { op, serial, floor: self.checker.tip() });
        match request {
            Some(request) => self.post(node, Input::Submitted(Submission::Request(request))),
            None => self.answer_reads(client, node),
        }
    }

    fn owner_of(&mut self, conn: ConnId) -> Option<&mut Client> {
        Some(&mut self.clients[conn.slot as usize])
            .filter(|own| own.conn.as_ref().is_some_and(|own| own.id == conn))
    }

    pub fn part(&mut self, conn: ConnId, parting: Parting) {
        let Some(client) = self.owner_of(conn) else { return };
        let node = client.conn.take().expect("it is the owner").node;
        let ended = client.session.take_if(|_| parting == Parting::Expired);
        tracing::info!("client {} parts: {parting:?} {ended:?}", conn.slot);
        if self.is_running(node) {
            self.post(node, Input::Submitted(Submission::Disconnected { conn }));
        }
        // A local session that was becoming global may look expired elsewhere.
        if let Some(session) = ended.filter(|_| self.layout.local_sessions == LocalSessions::Off) {
            assert_eq!(
                self.checker.tree.session_timeout(session),
                None,
                "{session} is wrongly called expired"
            );
        }
        self.plan_turn(conn.slot as usize, RECONNECT_GAP);
    }

    pub fn on_wrong_password(&mut self, conn: ConnId, session: SessionId) {
        let is_live = self.checker.tree.session_timeout(session).is_some();
        // A ZooKeeper that joins unannounced waits only a moment for clients to change their passwords.
        assert!(
            !is_live || self.owner_of(conn).is_none() || self.layout.disguised != 0,
            "the password that {session} was given is refused"
        );
        if self.owner_of(conn).is_some() {
            self.desert(conn.slot as usize);
        }
    }

    pub fn on_connected(&mut self, conn: ConnId, session: SessionId, password: Password) {
        let Some(client) = self.owner_of(conn) else { return };
        client.password = password;
        tracing::info!("client {} has session {session}", conn.slot);
        assert_eq!(*client.session.get_or_insert(session), session, "a resume gives another session");
        let own = client.conn.as_mut().expect("it is the owner");
        assert!(!std::mem::replace(&mut own.is_established, true), "a handshake is answered twice");
        let (node, opened_wall_ms) = (own.node, own.opened_wall_ms);
        let is_open =
            self.servers[node].shard.view.as_ref().and_then(|view| view.session_timeout(session)).is_some();
        assert!(
            is_open || self.layout.local_sessions != LocalSessions::Off,
            "{session} is welcomed, but closed"
        );
        if is_open {
            self.checker.on_renewed(session, opened_wall_ms);
        }
        self.hear(conn.slot as usize);
        self.plan_turn(conn.slot as usize, 5 * MS);
    }

    pub fn answer_reads(&mut self, client: usize, node: Node) {
        let Client { conn, last_seen, answers, .. } = &mut self.clients[client];
        let Some(conn) = conn.as_mut().filter(|conn| conn.node == node) else { return };
        while conn.queue.pop_front_if(|asked| asked.op == Op::Read).is_some() {
            let zxid = self.servers[node].shard.zxid();
            assert!(zxid >= *last_seen, "client {client} reads {zxid} after it has seen {last_seen}");
            *last_seen = zxid;
            answers.push((ErrorCode::Ok, zxid));
        }
    }

    pub fn on_reply(&mut self, conn: ConnId, zxid: Zxid, err: ErrorCode, body: &[u8]) {
        let now = self.events.now;
        let Some(client) = self.owner_of(conn) else { return };
        let own = client.conn.as_mut().expect("it is the owner");
        let asked = own.queue.pop_front().expect("a reply answers a request");
        let (node, last_seen) = (own.node, client.last_seen);
        (own.answered_at, client.last_seen) = (now, last_seen.max(zxid));
        client.answers.push((err, zxid));
        let shown = self.servers[node].shard.zxid();
        assert!(zxid <= shown, "{:?} is answered with {zxid}, but reads see {shown}", asked.op);
        match asked.op {
            Op::Read => panic!("a reply at {zxid} overtakes a read"),
            Op::Sync => assert!(shown >= asked.floor, "after a sync, {shown} is read, not {}", asked.floor),
            Op::Close if self.layout.local_sessions != LocalSessions::Off => {}
            _ => {
                let floor = asked.floor.max(last_seen);
                assert!(
                    zxid > floor,
                    "write {} is placed at {zxid}, though {floor} came first",
                    asked.serial
                );
                self.check_result(&asked, zxid, err, body);
            }
        }
    }

    fn check_result(&self, asked: &Asked, zxid: Zxid, err: ErrorCode, body: &[u8]) {
        let (txn, write) = (self.checker.committed(zxid), &self.checker.writes[asked.serial]);
        assert_eq!(txn.header.session, write.session, "{:?} is answered by another's txn", asked.op);
        match &txn.change {
            Change::Error(code) => assert_eq!(err as i32, *code),
            _ => assert_eq!(err, ErrorCode::Ok),
        }
        assert_eq!(write.committed_at, serial_in(&txn.change).map(|_| zxid), "write {}", asked.serial);
        if let (Op::Set(_), ErrorCode::Ok) = (&asked.op, err) {
            assert_eq!(body[8..16], zxid.0.to_be_bytes(), "a setData is answered with another's Stat");
        }
    }
}
