//! A connection on which a scenario plays the part of a server that is not running.

use proto::membership::Address;
use proto::quorum::{Packet, PacketKind, SNAP_SIGNATURE, put_bare};
use proto::{Reader, Zxid};
use zab::Port;

use crate::ids::{ServerIndex, SimSocket, id_of};
use crate::model::server::Input;
use crate::sim::Sim;

pub struct ScriptedPeer {
    node: ServerIndex,
    socket: SimSocket,
    unread: Vec<u8>,
    is_in_snapshot: bool,
    /// Of the last packet read.
    pub data: Vec<u8>,
}

impl ScriptedPeer {
    fn new(node: ServerIndex, socket: SimSocket) -> Self {
        Self { node, socket, unread: Vec::new(), is_in_snapshot: false, data: Vec::new() }
    }

    pub fn dial(sim: &mut Sim, from: ServerIndex, to: ServerIndex, port: u16) -> Self {
        Self::new(from, sim.dial(from, &Address { host: format!("s{}", id_of(to)), port }))
    }

    /// A learner that has dialled `node`.
    pub fn accept(sim: &mut Sim, node: ServerIndex) -> Option<Self> {
        let inbox = &mut sim.servers[node].inbox;
        let index = inbox.iter().position(|input| matches!(input, Input::Accepted(_, Port::Quorum)))?;
        let Input::Accepted(socket, _) = inbox.remove(index)? else { return None };
        Some(Self::new(node, socket))
    }

    pub fn send(&self, sim: &mut Sim, write: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = Vec::new();
        write(&mut bytes);
        sim.transmit(self.socket, &bytes);
    }

    pub fn say(&self, sim: &mut Sim, kind: PacketKind, zxid: Zxid) {
        self.send(sim, |out| put_bare(out, kind, zxid));
    }

    /// The next packet that is no PING, or `None` once the other end has closed.
    #[track_caller]
    pub fn next(&mut self, sim: &mut Sim) -> Option<(PacketKind, Zxid)> {
        let mut packet = None;
        sim.run_until(|sim| {
            self.receive(sim);
            packet = std::iter::from_fn(|| self.take_packet()).find(|&(kind, _)| kind != PacketKind::Ping);
            packet.is_some() || sim.net.end(self.socket).is_closed
        });
        packet
    }

    /// Whether any bytes wait to be read.
    pub fn has_heard(&mut self, sim: &mut Sim) -> bool {
        self.receive(sim);
        !self.unread.is_empty()
    }

    fn receive(&mut self, sim: &mut Sim) {
        sim.servers[self.node].inbox.retain(|input| match input {
            Input::Received(socket, bytes) if *socket == self.socket => {
                self.unread.extend(bytes);
                false
            }
            _ => true,
        });
    }

    fn take_packet(&mut self) -> Option<(PacketKind, Zxid)> {
        if self.is_in_snapshot {
            let signature = SNAP_SIGNATURE.as_bytes();
            let at = self.unread.windows(signature.len()).position(|window| window == signature)?;
            self.unread.drain(..at + signature.len());
            self.is_in_snapshot = false;
        }
        let mut input = Reader::new(&self.unread);
        let Packet { kind, zxid, data, .. } = Packet::decode(&mut input).ok()?;
        self.data = data.to_vec();
        self.is_in_snapshot = kind == Some(PacketKind::Snap);
        self.unread = input.rest().to_vec();
        Some((kind?, zxid))
    }

    #[track_caller]
    pub fn expect(&mut self, sim: &mut Sim, kind: PacketKind) -> Zxid {
        let (found, zxid) = self.next(sim).expect("the link stays open");
        assert_eq!(found, kind);
        zxid
    }

    pub fn close(self, sim: &mut Sim) {
        sim.close(self.socket);
    }
}
