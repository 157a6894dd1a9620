//! The sequencer's io_uring. It owns every buffer and descriptor that the kernel may be using.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode};
use slab::Slab;

use super::operation::Operation;

/// More operations than this in one turn cost an extra system call, and no more.
const SUBMISSION_ENTRIES: u32 = 64;

pub(super) struct Uring {
    uring: IoUring,
    in_flight: Slab<Operation>,
}

impl Uring {
    /// Only the thread that makes the ring may use it.
    pub fn new() -> io::Result<Self> {
        // From Linux 6.1, completions wait until we ask for them instead of interrupting us.
        let deferring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .build(SUBMISSION_ENTRIES);
        let uring = deferring.or_else(|_| IoUring::new(SUBMISSION_ENTRIES))?;
        Ok(Self { uring, in_flight: Slab::new() })
    }

    pub fn start(&mut self, mut operation: Operation) -> io::Result<()> {
        let length = |len: usize| len.min(i32::MAX as usize) as u32;
        let entry = match &mut operation {
            Operation::Wake { fd, count } => opcode::Read::new(Fd(*fd), (&raw mut **count).cast(), 8).build(),
            Operation::Log(write) => {
                opcode::Write::new(Fd(write.fd()), write.bytes().as_ptr(), length(write.bytes().len()))
                    .offset(write.offset())
                    .rw_flags(if write.needs_sync() { libc::RWF_DSYNC } else { 0 })
                    .build()
            }
            Operation::Receive { socket, buffer, .. } => {
                let room = buffer.spare_capacity_mut();
                opcode::Recv::new(Fd(socket.as_raw_fd()), room.as_mut_ptr().cast(), length(room.len()))
                    .build()
            }
            Operation::Send { socket, bytes, from, .. } => {
                let rest = &bytes[*from..];
                opcode::Send::new(Fd(socket.as_raw_fd()), rest.as_ptr(), length(rest.len()))
                    .flags(libc::MSG_NOSIGNAL)
                    .build()
            }
        };
        let entry = entry.user_data(self.in_flight.insert(operation) as u64);
        // SAFETY: the entry points into heap memory that the operation owns. That does not move with
        // it, and stays in `in_flight` until the completion is reaped, or for ever.
        while unsafe { self.uring.submission().push(&entry) }.is_err() {
            self.enter(None)?;
        }
        Ok(())
    }

    /// Submits what was started, and waits up to `timeout` for something to complete.
    pub fn enter(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let timespec = Timespec::from(timeout.unwrap_or_default());
        let result = match timeout {
            Some(_) => self.uring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&timespec)),
            None if self.uring.submission().taskrun() => self.collect_deferred(),
            None if self.uring.submission().is_empty() => Ok(0),
            None => self.uring.submit(),
        };
        match result {
            Err(error)
                if !matches!(
                    error.raw_os_error(),
                    Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)
                ) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn collect_deferred(&mut self) -> io::Result<usize> {
        let unsubmitted = self.uring.submission().len() as u32;
        let flags = io_uring::EnterFlags::GETEVENTS.bits();
        // SAFETY: no argument is passed, and the queued entries are valid as `start` explains.
        unsafe { self.uring.submitter().enter::<libc::sigset_t>(unsubmitted, 0, flags, None) }
    }

    /// Whether a log write is with the kernel, and there is nothing else to submit or collect.
    pub fn awaits_log(&mut self) -> bool {
        self.in_flight.iter().any(|(_, operation)| matches!(operation, Operation::Log(_)))
            && !self.has_completions()
            && self.uring.submission().is_empty()
    }

    pub fn has_completions(&mut self) -> bool {
        self.uring.submission().taskrun() || !self.uring.completion().is_empty()
    }

    pub fn next_completed(&mut self) -> Option<(Operation, io::Result<usize>)> {
        let completion = self.uring.completion().next()?;
        let mut operation = self.in_flight.remove(completion.user_data() as usize);
        let result = usize::try_from(completion.result())
            .map_err(|_| io::Error::from_raw_os_error(-completion.result()));
        if let (Operation::Receive { buffer, .. }, Ok(received)) = (&mut operation, &result) {
            // SAFETY: the kernel has filled that much of the spare capacity.
            unsafe { buffer.set_len(buffer.len() + received) };
        }
        Some((operation, result))
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        // The kernel may go on using these for a moment after the ring is closed.
        std::mem::forget(std::mem::take(&mut self.in_flight));
    }
}
