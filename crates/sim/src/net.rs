//! TCP between servers: byte streams that are delayed, cut into pieces, blocked and broken.

use proto::ServerId;
use proto::membership::Address;
use proto::quorum::RINGKEEPER_MARK;
use zab::Port;

use super::layout::OBSERVER_MASTER_PORT;
use crate::event_queue::{Event, MS, Micros};
use crate::ids::{ServerIndex, SimSocket, node_of};
use crate::model::net::End;
use crate::model::server::Input;
use crate::sim::Sim;

const LATENCY: Micros = 400;
const CONNECT_TIMEOUT: Micros = 2000 * MS;
pub const SLOW_STEP: Micros = 10 * MS;
const SYN_GAP: Micros = 500 * MS;
/// A send this large is reported at once. Smaller ones wait for the sender's next turn.
const LARGE_SEND: usize = 16 * 1024;

impl Sim {
    fn can_reach(&self, from: ServerIndex, to: ServerIndex) -> bool {
        self.servers[from].has_power && self.servers[to].has_power && !self.net.blocked.contains(&(from, to))
    }

    pub fn dial(&mut self, from: ServerIndex, address: &Address) -> SimSocket {
        let to = node_of(ServerId(address.host[1..].parse().unwrap()));
        let socket = SimSocket(self.net.ends.len());
        let dialling = Some((address.port, self.events.now + CONNECT_TIMEOUT));
        self.net.ends.push(End { node: from, ..End::default() });
        self.net.ends.push(End { node: to, dialling, is_closed: true, ..End::default() });
        let delay = self.delay(LATENCY);
        self.events.after(delay, Event::Connect(socket));
        socket
    }

    pub fn on_connect(&mut self, socket: SimSocket) {
        let from = self.net.end(socket).node;
        let &mut End { node: to, dialling: Some((port, deadline)), .. } = self.net.end(socket.peer()) else {
            return;
        };
        let is_firewalled =
            self.net.firewalled.contains(&to) && self.listener(to, port) == Some(Port::Quorum);
        let is_reachable = self.can_reach(from, to) && self.can_reach(to, from) && !is_firewalled;
        if !is_reachable && self.events.now < deadline {
            return self.events.after(SYN_GAP, Event::Connect(socket));
        }
        let Some(port) = self.listener(to, port).filter(|_| is_reachable) else {
            return self.hang_up(socket);
        };
        let accepted = self.net.end(socket.peer());
        accepted.dialling = None;
        accepted.is_closed = false;
        self.plan_delivery(socket.peer());
        self.post(to, Input::Accepted(socket.peer(), port));
        if !self.net.end(socket).is_closed {
            self.post(from, Input::Connected(socket));
        }
    }

    fn listener(&self, node: ServerIndex, port: u16) -> Option<Port> {
        let own = self.servers[node].listens.as_ref()?;
        let ports = [
            (own.quorum.port, Port::Quorum),
            (own.election.port, Port::Election),
            (OBSERVER_MASTER_PORT, Port::ObserverMaster),
        ];
        ports.into_iter().find(|&(number, _)| number == port).map(|(_, kind)| kind)
    }

    pub fn transmit(&mut self, from: SimSocket, bytes: &[u8]) {
        let ends = 1 << self.net.end(from).node | 1 << self.net.end(from.peer()).node;
        let inbound = &mut self.net.end(from.peer()).inbound;
        inbound.extend_from_slice(bytes);
        if self.layout.disguised & ends != 0 {
            for at in inbound.len() - bytes.len()..inbound.len() {
                if inbound[at] == RINGKEEPER_MARK[0] && inbound[at..].starts_with(RINGKEEPER_MARK) {
                    inbound[at] = 0;
                }
            }
        }
        self.plan_delivery(from.peer());
    }

    pub fn close(&mut self, socket: SimSocket) {
        self.net.end(socket).is_closed = true;
        self.net.end(socket.peer()).has_fin = true;
        self.plan_delivery(socket.peer());
    }

    /// Some of what was sent is lost. Unless the other end is told, it finds out when it next sends.
    pub fn abandon(&mut self, socket: SimSocket, tells_peer: bool) {
        let inbound = &mut self.net.ends[socket.peer().0].inbound;
        inbound.truncate(self.random.usize(..=2 * inbound.len()));
        self.net.end(socket).is_closed = true;
        if tells_peer {
            self.close(socket);
        }
    }

    pub fn break_link(&mut self, socket: SimSocket, tells_peer: bool) {
        self.hang_up(socket);
        self.abandon(socket, tells_peer);
    }

    fn hang_up(&mut self, socket: SimSocket) {
        let end = self.net.end(socket);
        if !std::mem::replace(&mut end.is_closed, true) {
            let node = end.node;
            self.post(node, Input::Closed(socket));
        }
    }

    fn plan_delivery(&mut self, to: SimSocket) {
        let end = self.net.end(to);
        let has_inbound = !end.inbound.is_empty() || end.has_fin && !end.is_closed;
        if has_inbound && !end.is_due && end.dialling.is_none() {
            end.is_due = true;
            let delay =
                self.delay(LATENCY) + self.net.latency + self.net.slow_step_bytes.map_or(0, |_| SLOW_STEP);
            self.events.after(delay, Event::Deliver(to));
        }
    }

    /// Sends again what has waited for a path to open.
    pub fn retransmit(&mut self) {
        (0..self.net.ends.len()).for_each(|index| self.plan_delivery(SimSocket(index)));
    }

    pub fn on_deliver(&mut self, socket: SimSocket) {
        let from = self.net.end(socket.peer()).node;
        let to = self.net.end(socket).node;
        self.net.end(socket).is_due = false;
        if !self.can_reach(from, to) {
            return;
        }
        let is_split = self.one_in(8);
        let len_max = self.net.slow_step_bytes.unwrap_or(usize::MAX);
        let end = &mut self.net.ends[socket.0];
        if end.is_closed {
            end.inbound.clear();
            return self.close(socket);
        }
        if end.inbound.is_empty() {
            if end.has_fin {
                self.hang_up(socket);
            }
            return;
        }
        let len = if is_split { self.random.usize(1..=end.inbound.len()) } else { end.inbound.len() };
        let len = len.min(len_max);
        let rest = end.inbound.split_off(len);
        let bytes = std::mem::replace(&mut end.inbound, rest);
        self.plan_delivery(socket);
        let sender = self.net.end(socket.peer());
        let greeted = sender.greeting_left.min(len);
        sender.greeting_left -= greeted;
        let len = len - greeted;
        match sender.is_closed {
            true => {}
            false if len >= LARGE_SEND => self.post(from, Input::Sent(socket.peer(), len)),
            false => self.servers[from].inbox.push_back(Input::Sent(socket.peer(), len)),
        }
        self.post(to, Input::Received(socket, bytes));
    }
}
