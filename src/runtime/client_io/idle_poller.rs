//! Where a shard's sockets wait for requests: in one epoll set, for which glommio keeps one poll.
//!
//! A poll for each socket would slow a shard that has many. glommio makes the kernel search its pending
//! polls in every round, and each one that ends interrupts the shard.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Waker};

use futures_io::AsyncRead;
use glommio::net::TcpStream;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{
    CreateFlags, Event, EventData, EventFlags, {self},
};
use rustix::io::{Errno, retry_on_intr};

const EVENTS_PER_CALL: usize = 128;

pub struct IdlePoller {
    epoll: OwnedFd,
    /// glommio has no call to wait for just any descriptor, but it polls a new stream's once.
    readiness: Option<ManuallyDrop<TcpStream>>,
    events: Vec<Event>,
}

impl IdlePoller {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        Ok(Self { epoll, readiness: None, events: Vec::with_capacity(EVENTS_PER_CALL) })
    }

    /// The slot is reported once, when the socket has bytes or has ended.
    pub fn watch(&self, socket: BorrowedFd<'_>, slot: usize) -> io::Result<()> {
        let (data, flags) = (EventData::new_u64(slot as u64), EventFlags::IN | EventFlags::ONESHOT);
        match epoll::modify(&self.epoll, socket, data, flags) {
            Err(Errno::NOENT) => Ok(epoll::add(&self.epoll, socket, data, flags)?),
            result => Ok(result?),
        }
    }

    /// Spares the kernel a look at the set for each of the socket's packets. It need not be in it.
    pub fn forget(&self, socket: BorrowedFd<'_>) {
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// Adds the slots that have woken to `ready`: all of them, so that no ping is missed in a report.
    pub fn collect(&mut self, task: &Waker, ready: &mut Vec<usize>) {
        if self.readiness.as_mut().is_some_and(|readiness| !is_ready(readiness, task)) {
            return;
        }
        self.readiness = None;
        loop {
            let at_once = Some(&Timespec::default());
            let count = retry_on_intr(|| epoll::wait(&self.epoll, spare_capacity(&mut self.events), at_once))
                .expect("an epoll set can be read");
            ready.extend(self.events.drain(..).map(|event| event.data.u64() as usize));
            if count < EVENTS_PER_CALL {
                return;
            }
        }
    }

    /// Has the task woken when there is something to collect. Until this is called, each round looks.
    pub fn arm(&mut self, task: &Waker) {
        if self.readiness.is_none() {
            // SAFETY: the stream is never dropped, so it only borrows the descriptor, which outlives it.
            let readiness = ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(self.epoll.as_raw_fd()) });
            assert!(
                !is_ready(self.readiness.insert(readiness), task),
                "the reactor cannot have run in between"
            );
        }
    }
}

/// Once the poll is over, glommio tries a receive, which fails, and frees all that the stream held.
fn is_ready(readiness: &mut TcpStream, task: &Waker) -> bool {
    Pin::new(readiness).poll_read(&mut Context::from_waker(task), &mut [0]).is_ready()
}
