//! A shard's waiting on epoll. A lone request costs three system calls: a wait, a receive and a send.

use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, mem};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags};

use super::reactor::{Pause, Reactor};
use crate::host::clock;
use crate::logging::throttled::warn_throttled;
use crate::runtime::epoll_set::{EpollSet, ReceiveState};

pub struct EpollReactor {
    set: EpollSet,
    waker: Waker,
    /// How long to look for work before sleeping.
    spin: Duration,
    /// By slot.
    states: Vec<SocketState>,
    ready: Vec<usize>,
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

pub struct EpollStream {
    socket: TcpStream,
    slot: usize,
    /// The last round that found the slot on the ready list.
    last_ready_round: u64,
    /// False if the epoll set could not take the socket, which then counts as broken.
    is_in_set: bool,
}

impl AsFd for EpollStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

struct EventfdWaker(OwnedFd);

impl Wake for EventfdWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        rustix::io::write(&self.0, &1u64.to_ne_bytes()).expect("an eventfd accepts a write");
    }
}

impl EpollReactor {
    pub fn new(spin: Duration) -> io::Result<Self> {
        let set = EpollSet::new()?;
        let wake_fd = eventfd(0, EventfdFlags::CLOEXEC)?;
        set.add_wake_fd(wake_fd.as_fd())?;
        let waker = Arc::new(EventfdWaker(wake_fd)).into();
        Ok(Self { set, waker, spin, states: Vec::new(), ready: Vec::new(), is_busy: false })
    }

    /// Returns whether the wait ended for a socket or a wake.
    fn wait(&mut self, timeout: Duration) -> bool {
        self.set.wait(timeout, |slot, event| {
            let state = &mut self.states[slot];
            state.receive.on_event(event);
            let has_room = event.allows_send() && mem::take(&mut state.awaits_room);
            if has_room || (state.is_listening && state.receive.may_have_input()) {
                self.ready.push(slot);
            }
        })
    }

    fn finds_work_by_spinning(&mut self, longest: Duration) -> bool {
        if self.spin.is_zero() {
            return false;
        }
        let until = Instant::now() + self.spin.min(longest);
        while Instant::now() < until {
            if self.wait(Duration::ZERO) {
                return true;
            }
        }
        false
    }
}

impl Reactor for EpollReactor {
    type Stream = EpollStream;

    fn waker(&self) -> &Waker {
        &self.waker
    }

    fn pause(&mut self, pause: Pause) {
        let time_left = || match pause {
            Pause::Brief => Duration::ZERO,
            Pause::Until(deadline) => Duration::from_millis((deadline - clock::now()).0),
            Pause::UntilWoken => Duration::MAX,
        };
        if !self.finds_work_by_spinning(time_left()) {
            self.wait(time_left());
        }
    }

    fn take_ready(&mut self, ready: &mut Vec<usize>) {
        self.is_busy = false;
        mem::swap(&mut self.ready, ready);
    }

    fn expects_input(&self) -> bool {
        self.is_busy || !self.ready.is_empty()
    }

    fn open(&mut self, socket: TcpStream, slot: usize) -> EpollStream {
        if slot >= self.states.len() {
            self.states.resize(slot + 1, SocketState::default());
        }
        self.states[slot] = SocketState::default();
        let added = self.set.add_socket(socket.as_fd(), slot).inspect_err(|error| {
            warn_throttled(format_args!(
                "closing a new connection, which epoll cannot take: {error}; raise the sysctl fs.epoll.max_user_watches"
            ));
        });
        EpollStream { socket, slot, last_ready_round: 0, is_in_set: added.is_ok() }
    }

    fn forget(&mut self, stream: EpollStream) {
        self.set.remove_socket(stream.socket.as_fd());
    }

    fn listen(&mut self, stream: &mut EpollStream, slot: usize) {
        let state = &mut self.states[slot];
        if !mem::replace(&mut state.is_listening, true)
            && (state.receive.may_have_input() || !stream.is_in_set)
        {
            self.ready.push(slot);
        }
    }

    fn on_ready(&mut self, stream: &mut EpollStream, round: u64) -> bool {
        let is_first = mem::replace(&mut stream.last_ready_round, round) != round;
        if is_first {
            self.states[stream.slot].is_listening = false;
        }
        is_first
    }

    fn receive(
        &mut self,
        stream: &mut EpollStream,
        buffer: &mut [u8],
        is_shard_busy: bool,
    ) -> Poll<io::Result<usize>> {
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
        self.is_busy |= is_shard_busy;
        match result {
            Err(Errno::AGAIN) => Poll::Pending,
            result => Poll::Ready(result.map_err(Into::into)),
        }
    }

    fn send(&mut self, stream: &mut EpollStream, bytes: &[u8]) -> Poll<io::Result<usize>> {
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
