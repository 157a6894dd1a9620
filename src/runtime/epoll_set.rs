//! An edge-triggered epoll set, for a shard's sockets, and for the sequencer where there is no io_uring.
//!
//! A descriptor is added once and leaves when it is closed, so waiting costs one system call.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{CreateFlags, Event, EventData, EventFlags};
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;

const EVENTS_PER_CALL: usize = 256;
/// A timeout must fit in `epoll_pwait`'s milliseconds, since `epoll_pwait2` needs Linux 5.11.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const WAKE_KEY: u64 = u64::MAX;

pub struct EpollSet {
    epoll: OwnedFd,
    events: Vec<Event>,
}

/// Readable while a wait would report something.
impl AsFd for EpollSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl EpollSet {
    pub fn new() -> io::Result<Self> {
        Ok(Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, events: Vec::with_capacity(EVENTS_PER_CALL) })
    }

    /// Each write to the eventfd ends a wait. The eventfd need never be read.
    pub fn add_wake_fd(&self, eventfd: BorrowedFd<'_>) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, eventfd, EventData::new_u64(WAKE_KEY), EventFlags::IN | EventFlags::ET)?)
    }

    pub fn add_socket(&self, socket: BorrowedFd<'_>, key: usize) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::PRI | EventFlags::ET;
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(key as u64), flags)?)
    }

    /// Does nothing for a socket that is not in the set.
    pub fn remove_socket(&self, socket: BorrowedFd<'_>) {
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// Waits up to `timeout`, and reports every socket that has changed.
    pub fn wait(&mut self, timeout: Duration, mut report: impl FnMut(usize, SocketEvent)) {
        let mut timeout = Timespec::try_from(timeout.min(LONGEST_WAIT)).expect("an hour fits");
        loop {
            match epoll::wait(&self.epoll, spare_capacity(&mut self.events), Some(&timeout)) {
                // As after SIGCONT. What came meanwhile must be seen before any timeout is judged.
                Err(Errno::INTR) => {}
                result => {
                    let count = result.expect("an epoll set can be read");
                    for event in self.events.drain(..).filter(|event| event.data.u64() != WAKE_KEY) {
                        report(event.data.u64() as usize, SocketEvent(event.flags));
                    }
                    if count < EVENTS_PER_CALL {
                        return;
                    }
                }
            }
            timeout = Timespec::default();
        }
    }
}

#[derive(Clone, Copy)]
pub struct SocketEvent(EventFlags);

impl SocketEvent {
    /// Whether a send would take bytes or fail.
    pub fn allows_send(self) -> bool {
        self.0.intersects(EventFlags::OUT | EventFlags::ERR | EventFlags::HUP)
    }
}

/// Whether a receive is worth its system call. The set reports only changes, so this must be remembered.
#[derive(Clone, Copy, Default)]
pub struct ReceiveState {
    may_have_input: bool,
    /// An end of the stream, an error or urgent data can wait behind a short read, with no further event.
    distrusts_short_reads: bool,
}

impl ReceiveState {
    pub fn may_have_input(self) -> bool {
        self.may_have_input
    }

    pub fn on_event(&mut self, SocketEvent(flags): SocketEvent) {
        let is_unusual =
            flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR | EventFlags::PRI);
        self.distrusts_short_reads |= is_unusual;
        self.may_have_input |= is_unusual || flags.contains(EventFlags::IN);
    }

    /// Records the result of a receive that did not wait, into a buffer of `room` bytes.
    pub fn on_received(&mut self, result: Result<usize, Errno>, room: usize) {
        self.may_have_input = match result {
            Err(Errno::AGAIN) => false,
            Ok(len @ 1..) => len == room || self.distrusts_short_reads,
            Ok(0) | Err(_) => true,
        };
    }
}
