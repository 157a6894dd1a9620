//! Waits for requests on all of a shard's sockets but the hot ones: one epoll set, which glommio polls.
//!
//! A poll for each socket would slow a shard that has many sockets. The kernel searches the pending polls
//! in every round, and each poll that ends interrupts the shard. The numbered assumptions about glommio
//! are in `executor.rs`.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Waker};

use futures_io::AsyncRead;
use glommio::net::TcpStream;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{CreateFlags, Event, EventData, EventFlags};
use rustix::event::{Timespec, epoll};
use rustix::io::{Errno, retry_on_intr};

const EVENTS_PER_CALL: usize = 128;

pub struct IdlePoller {
    epoll: OwnedFd,
    /// The epoll descriptor as a stream, while armed. glommio has no call to poll an arbitrary
    /// descriptor, but polls the descriptor of a new stream once (assumption 9).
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
        let data = EventData::new_u64(slot as u64);
        let flags = EventFlags::IN | EventFlags::ONESHOT;
        match epoll::modify(&self.epoll, socket, data, flags) {
            Err(Errno::NOENT) => Ok(epoll::add(&self.epoll, socket, data, flags)?),
            result => Ok(result?),
        }
    }

    /// Removes the socket, if present, so that the kernel does not visit the epoll set for each packet.
    pub fn forget(&self, socket: BorrowedFd<'_>) {
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// Adds every ready slot to `ready`. A slot left for later could miss a report of live sessions.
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

    /// Wakes the task once a socket is ready. While not armed, `collect` asks the kernel in every round.
    pub fn arm(&mut self, task: &Waker) {
        if self.readiness.is_none() {
            // SAFETY: the stream is never dropped, so it only borrows the descriptor. `self.epoll` keeps
            // the descriptor open, and socket calls on it fail harmlessly.
            let readiness = ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(self.epoll.as_raw_fd()) });
            assert!(
                !is_ready(self.readiness.insert(readiness), task),
                "the reactor cannot have run in between"
            );
        }
    }
}

/// Once the poll has ended, glommio tries a receive, which fails and frees the poll (assumption 11).
fn is_ready(readiness: &mut TcpStream, task: &Waker) -> bool {
    Pin::new(readiness).poll_read(&mut Context::from_waker(task), &mut [0]).is_ready()
}
