//! Which of a shard's sockets are ready, from one edge-triggered epoll set. A lone request costs three system
//! calls: a look at the set, a receive and a send. Idle connections cost busy ones nothing.

use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::task::Poll;
use std::time::Duration;
use std::{io, mem};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags};

use crate::logging::throttled::warn_throttled;
use crate::runtime::epoll_set::{EpollSet, ReceiveState};

/// A round with this many ready sockets is a busy one.
const BUSY_FROM: usize = 8;

/// Keeps a ready list: the slots whose sockets may have bytes to read or room to send.
pub struct Poller {
    pub set: EpollSet,
    /// By slot.
    states: Vec<SocketState>,
    ready: Vec<usize>,
    /// Counts the takings of the ready list.
    round: u64,
    /// This round was busy, so the next will probably find more requests.
    is_busy: bool,
}

#[derive(Clone, Copy, Default)]
struct SocketState {
    receive: ReceiveState,
    /// The slot is on the ready list, or will be when bytes arrive.
    is_listening: bool,
    awaits_room: bool,
}

/// One client's socket. Dropping the stream closes the socket.
pub struct ClientStream {
    socket: TcpStream,
    slot: usize,
    /// The last round that found the slot on the ready list.
    last_ready_round: u64,
    /// False if the epoll set could not take the socket, which then counts as broken.
    is_in_set: bool,
}

impl AsFd for ClientStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self { set: EpollSet::new()?, states: Vec::new(), ready: Vec::new(), round: 0, is_busy: false })
    }

    /// Adds to the ready list, waiting up to `timeout` for a socket or a wake.
    pub fn wait(&mut self, timeout: Duration) {
        self.set.wait(timeout, |slot, event| {
            let state = &mut self.states[slot];
            state.receive.on_event(event);
            let has_room = event.allows_send() && mem::take(&mut state.awaits_room);
            if has_room || (state.is_listening && state.receive.may_have_input()) {
                self.ready.push(slot);
            }
        });
    }

    /// Begins a round by moving the ready list into `ready`, which is empty.
    pub fn take_ready(&mut self, ready: &mut Vec<usize>) {
        self.round += 1;
        self.is_busy = self.ready.len() >= BUSY_FROM;
        mem::swap(&mut self.ready, ready);
    }

    /// Whether the next round should follow at once, because sockets are ready or probably will be.
    pub fn expects_input(&self) -> bool {
        self.is_busy || !self.ready.is_empty()
    }

    /// The socket is in non-blocking mode.
    pub fn open(&mut self, socket: TcpStream, slot: usize) -> ClientStream {
        if slot >= self.states.len() {
            self.states.resize(slot + 1, SocketState::default());
        }
        self.states[slot] = SocketState::default();
        let added = self.set.add_socket(socket.as_fd(), slot).inspect_err(|error| {
            warn_throttled(format_args!(
                "closing a new connection, which epoll cannot take: {error}; raise the sysctl fs.epoll.max_user_watches"
            ));
        });
        ClientStream { socket, slot, last_ready_round: 0, is_in_set: added.is_ok() }
    }

    pub fn release(&mut self, stream: ClientStream) -> TcpStream {
        self.set.remove_socket(stream.socket.as_fd());
        stream.socket
    }

    /// Makes sure that the slot joins the ready list, at the latest when bytes arrive.
    pub fn listen(&mut self, stream: &ClientStream) {
        let state = &mut self.states[stream.slot];
        if !mem::replace(&mut state.is_listening, true)
            && (state.receive.may_have_input() || !stream.is_in_set)
        {
            self.ready.push(stream.slot);
        }
    }

    /// Records that the slot was taken off the ready list. Returns false for a repeat within a round.
    pub fn on_ready(&mut self, stream: &mut ClientStream) -> bool {
        let is_first = mem::replace(&mut stream.last_ready_round, self.round) != self.round;
        if is_first {
            self.states[stream.slot].is_listening = false;
        }
        is_first
    }

    pub fn receive(&mut self, stream: &ClientStream, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if !stream.is_in_set {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        let state = &mut self.states[stream.slot].receive;
        if !state.may_have_input() {
            return Poll::Pending;
        }
        let result = retry_on_intr(|| rustix::net::recv(&stream.socket, &mut *buffer, RecvFlags::DONTWAIT));
        let result = result.map(|(len, _)| len);
        state.on_received(result, buffer.len());
        match result {
            Err(Errno::AGAIN) => Poll::Pending,
            result => Poll::Ready(result.map_err(Into::into)),
        }
    }

    /// If the socket is full, the slot joins the ready list once the socket has room.
    pub fn send(&mut self, stream: &ClientStream, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match retry_on_intr(|| {
            rustix::net::send(&stream.socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
        }) {
            Err(Errno::AGAIN) => {
                self.states[stream.slot].awaits_room = true;
                Poll::Pending
            }
            result => Poll::Ready(result.map_err(Into::into)),
        }
    }
}
