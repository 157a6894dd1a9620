//! What a simulated client knows.

use std::collections::VecDeque;

use proto::{ErrorCode, SessionId, Zxid};
use state::messages::ConnId;
use state::session::Password;

use crate::event_queue::Micros;
use crate::ids::ServerIndex;
use crate::op::Op;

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

#[derive(Default)]
pub struct SimClient {
    pub behaviour: Behaviour,
    pub session: Option<SessionId>,
    pub password: Password,
    /// It has only guessed its session's password.
    pub is_impostor: bool,
    pub conn: Option<ClientConn>,
    /// The answers on its latest connection, without those to pings.
    pub answers: Vec<(ErrorCode, Zxid)>,
    pub connections: u32,
    /// The sessions that it has left to expire.
    pub deserted: Vec<SessionId>,
    /// The highest zxid in a reply.
    pub last_seen: Zxid,
    pub turn_at: Micros,
}

impl SimClient {
    pub fn conn(&mut self) -> &mut ClientConn {
        self.conn.as_mut().expect("the client is connected")
    }
}

pub struct ClientConn {
    pub node: ServerIndex,
    pub id: ConnId,
    pub is_established: bool,
    pub queue: VecDeque<SentRequest>,
    pub opened_wall_ms: i64,
    pub answered_at: Micros,
    pub last_xid: i32,
    pub last_set: Option<usize>,
    /// What the last sync obliges reads to show.
    pub synced_to: Zxid,
    /// The mzxid of `/` when a read set the watch that has not fired yet.
    pub watched_mzxid: Option<Zxid>,
    pub is_closing: bool,
}

impl ClientConn {
    /// Whether a request other than a ping is unanswered.
    pub fn is_waiting(&self) -> bool {
        self.queue.iter().any(|sent| sent.op != Op::Ping)
    }
}

pub struct SentRequest {
    pub op: Op,
    pub xid: i32,
    pub serial: usize,
    /// All that any server had published when it was sent.
    pub floor: Zxid,
    /// All that its own server had.
    pub local_floor: Zxid,
}
