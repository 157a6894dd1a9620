//! The connections between servers, and what stands in their way.

use std::collections::BTreeSet;

use zab::LinkId;

use crate::event_queue::Micros;
use crate::ids::{ServerIndex, SimSocket};

#[derive(Default)]
pub struct End {
    pub node: ServerIndex,
    /// The replica's name for it.
    pub link: Option<LinkId>,
    pub is_closed: bool,
    /// So many of the next bytes that leave are not reported as sent.
    pub greeting_left: usize,
    /// The port and the deadline, until the connection is made.
    pub dialling: Option<(u16, Micros)>,
    /// What is on its way to this end, and whether the stream ends after that.
    pub inbound: Vec<u8>,
    pub has_fin: bool,
    pub is_due: bool,
}

#[derive(Default)]
pub struct Net {
    pub ends: Vec<End>,
    /// Packets from the first to the second wait.
    pub blocked: BTreeSet<(ServerIndex, ServerIndex)>,
    /// Packets to the quorum ports of these are dropped.
    pub firewalled: BTreeSet<ServerIndex>,
    /// The most that a connection carries each way in `SLOW_STEP`.
    pub slow_step_bytes: Option<usize>,
    /// Added to the way of each packet.
    pub latency: Micros,
}

impl Net {
    pub fn end(&mut self, socket: SimSocket) -> &mut End {
        &mut self.ends[socket.0]
    }

    pub fn open_sockets(&self, node: ServerIndex) -> Vec<SimSocket> {
        let is_open = |&index: &usize| self.ends[index].node == node && !self.ends[index].is_closed;
        (0..self.ends.len()).filter(is_open).map(SimSocket).collect()
    }
}
