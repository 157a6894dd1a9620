//! The sockets behind the replica's links, on the ring.

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use ahash::HashMap;
use proto::time::{Millis, Moment};
use replica::{LinkEvent, Replica};
use zab::LinkId;

use super::operation::Operation;
use super::ring::Ring;
use crate::logging::throttled::warn_throttled;
use crate::runtime::sequencer_io::peer_handshake::PeerStream;
use crate::security::tls::Records;

const RECEIVE_BYTES: usize = 256 * 1024;
/// How long a closed link may take to deliver its last bytes.
const LINGER: Millis = Millis(1000);

#[derive(Default)]
struct PeerSocket {
    /// `None` while it is being dialled.
    socket: Option<Arc<TcpStream>>,
    tls: Option<Box<Records>>,
    /// The replica bounds what waits here.
    unsent: Vec<u8>,
    /// How many of the replica's bytes are in the send under way. With TLS, the send is longer.
    unreported: usize,
    is_sending: bool,
    is_closing: bool,
}

#[derive(Default)]
pub(super) struct PeerSockets {
    sockets: HashMap<LinkId, PeerSocket>,
    lingering: VecDeque<(Moment, LinkId)>,
    /// Receives to start again, once the shards can take what they may bring.
    idle: Vec<Operation>,
    decrypted: Vec<u8>,
}

impl PeerSockets {
    pub fn expect(&mut self, link: LinkId) {
        self.sockets.insert(link, PeerSocket::default());
    }

    /// Returns what has been received already, if the link is still wanted.
    pub fn attach(
        &mut self,
        link: LinkId,
        stream: PeerStream,
        ring: &mut Ring,
    ) -> io::Result<Option<Vec<u8>>> {
        let Some(peer) = self.sockets.get_mut(&link) else { return Ok(None) };
        let PeerStream { socket, tls, received } = stream;
        peer.tls = tls;
        let socket = peer.socket.insert(Arc::new(socket)).clone();
        self.idle.push(Operation::Receive { link, socket, buffer: Vec::with_capacity(RECEIVE_BYTES) });
        peer.send_more(link, ring).map(|()| Some(received))
    }

    pub fn send(&mut self, link: LinkId, mut bytes: Vec<u8>, ring: &mut Ring) -> io::Result<()> {
        let Some(peer) = self.sockets.get_mut(&link) else { return Ok(()) };
        if peer.unsent.is_empty() {
            peer.unsent = bytes;
        } else {
            peer.unsent.append(&mut bytes);
        }
        peer.send_more(link, ring)
    }

    pub fn close(&mut self, link: LinkId, now: Moment, ring: &mut Ring) -> io::Result<()> {
        let Some(peer) = self.sockets.get_mut(&link).filter(|peer| peer.socket.is_some()) else {
            self.sockets.remove(&link);
            return Ok(());
        };
        peer.is_closing = true;
        self.lingering.push_back((now + LINGER, link));
        peer.send_more(link, ring)
    }

    /// Ends the operations that still use the socket. The last of them closes it.
    pub fn abandon(&mut self, link: LinkId) {
        if let Some(socket) = self.sockets.remove(&link).and_then(|peer| peer.socket) {
            // It fails only if the connection is gone already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub fn on_completed(
        &mut self,
        mut operation: Operation,
        result: io::Result<usize>,
        ring: &mut Ring,
        replica: &mut Replica,
    ) -> io::Result<()> {
        let (Operation::Receive { link, .. } | Operation::Send { link, .. }) = operation else {
            unreachable!("only sockets are handled here")
        };
        let Some(peer) = self.sockets.get_mut(&link) else { return Ok(()) };
        match (&mut operation, result) {
            (Operation::Receive { buffer, socket, .. }, Ok(1..)) => {
                self.decrypted.clear();
                let opened = peer.tls.as_mut().map(|tls| tls.open(buffer, &mut self.decrypted));
                let plain = if opened.is_some() { &self.decrypted } else { &*buffer };
                if !plain.is_empty() {
                    replica.on_link(link, LinkEvent::Received(plain));
                }
                if let Some(Err(error)) = &opened {
                    let peer = socket.peer_addr().map_or("a server".into(), |address| address.to_string());
                    warn_throttled(format_args!("TLS with {peer} failed: {error}"));
                }
                if matches!(opened, Some(Ok(true) | Err(_))) {
                    self.abandon(link);
                    replica.on_link(link, LinkEvent::Closed);
                    return Ok(());
                }
                buffer.clear();
                self.idle.push(operation);
            }
            (Operation::Send { bytes, from, .. }, Ok(sent)) => {
                let reported = sent.min(peer.unreported);
                peer.unreported -= reported;
                replica.on_link(link, LinkEvent::Sent(reported));
                *from += sent;
                peer.is_sending = *from < bytes.len();
                return if peer.is_sending { ring.start(operation) } else { peer.send_more(link, ring) };
            }
            // What the peer said last is still to be received, and the end is reported after it.
            (Operation::Send { socket, .. }, Err(_)) => drop(socket.shutdown(Shutdown::Both)),
            _ => {
                self.abandon(link);
                replica.on_link(link, LinkEvent::Closed);
            }
        }
        Ok(())
    }

    pub fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    pub fn receive_more(&mut self, ring: &mut Ring) -> io::Result<()> {
        self.idle.drain(..).try_for_each(|receive| ring.start(receive))
    }

    /// Returns when it should be called again.
    pub fn end_lingering(&mut self, now: Moment) -> Moment {
        while let Some((_, link)) = self.lingering.pop_front_if(|(until, _)| now >= *until) {
            self.abandon(link);
        }
        self.lingering.front().map_or(Moment::NEVER, |&(until, _)| until)
    }

    pub fn has_sent_all(&self) -> bool {
        self.sockets.values().all(|peer| !peer.is_sending)
    }
}

impl PeerSocket {
    fn send_more(&mut self, link: LinkId, ring: &mut Ring) -> io::Result<()> {
        let Some(socket) = self.socket.as_ref().filter(|_| !self.is_sending) else { return Ok(()) };
        let mut bytes = std::mem::take(&mut self.unsent);
        self.unreported = bytes.len();
        if let Some(tls) = &mut self.tls {
            let plain = std::mem::take(&mut bytes);
            tls.seal(&plain, &mut bytes);
            if self.is_closing {
                tls.close(&mut bytes);
            }
        }
        if !bytes.is_empty() {
            self.is_sending = true;
            return ring.start(Operation::Send { link, socket: socket.clone(), bytes, from: 0 });
        }
        if self.is_closing {
            // Half a close, since a reset could overtake our last bytes.
            let _ = socket.shutdown(Shutdown::Write);
        }
        Ok(())
    }
}
