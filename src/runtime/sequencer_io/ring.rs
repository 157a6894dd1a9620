//! Where the sequencer starts operations and collects their results: an io_uring, or epoll in its place.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use super::epoll_ring::EpollRing;
use super::operation::Operation;
use super::uring::Uring;
use crate::host::io_driver::DriverChoice;

pub(super) enum Ring {
    IoUring(Uring),
    Epoll(EpollRing),
}

impl Ring {
    /// Only the thread that makes the ring may use it. A write to `wake_fd`, which must outlive the
    /// ring's use, ends a wait.
    pub fn new(choice: &mut DriverChoice, wake_fd: BorrowedFd<'_>) -> io::Result<Self> {
        let Some(mut uring) = choice.try_io_uring(Uring::new)? else {
            return EpollRing::new(wake_fd).map(Self::Epoll);
        };
        uring.start(Operation::Wake { fd: wake_fd.as_raw_fd(), count: Box::new(0) })?;
        Ok(Self::IoUring(uring))
    }

    /// Whether [`Operation::Log`] may be started. epoll cannot wait for a file.
    pub fn writes_files(&self) -> bool {
        matches!(self, Self::IoUring(_))
    }

    pub fn start(&mut self, operation: Operation) -> io::Result<()> {
        match self {
            Self::IoUring(ring) => ring.start(operation)?,
            Self::Epoll(ring) => ring.start(operation),
        }
        Ok(())
    }

    /// Submits what was started, and waits up to `timeout` for something to complete.
    pub fn enter(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        match self {
            Self::IoUring(ring) => ring.enter(timeout)?,
            Self::Epoll(ring) => ring.enter(timeout),
        }
        Ok(())
    }

    pub fn has_completions(&mut self) -> bool {
        match self {
            Self::IoUring(ring) => ring.has_completions(),
            Self::Epoll(ring) => ring.has_completions(),
        }
    }

    pub fn next_completed(&mut self) -> Option<(Operation, io::Result<usize>)> {
        match self {
            Self::IoUring(ring) => ring.next_completed(),
            Self::Epoll(ring) => ring.next_completed(),
        }
    }
}
