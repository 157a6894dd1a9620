//! One client's socket on a glommio executor.

use std::cell::RefCell;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::{io, net};

use futures_io::AsyncRead;
use glommio::net::TcpStream;
use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::accept::Permit;
use super::tls::Tls;

thread_local! {
    /// The slots of the sockets that may have something for this thread's shard.
    pub static READY: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

/// What the reactor wakes for one socket, always on the shard's own thread.
struct SocketWaker {
    slot: usize,
    task: Waker,
}

impl Wake for SocketWaker {
    fn wake(self: Arc<Self>) {
        READY.with_borrow_mut(|ready| ready.push(self.slot));
        self.task.wake_by_ref();
    }
}

pub struct Socket {
    pub stream: TcpStream,
    pub tls: Option<Box<Tls>>,
    pub waker: Waker,
    /// `None` once this side has been shut down.
    pub permit: Option<Permit>,
    /// It is on the ready list, or will be when bytes arrive.
    pub is_listening: bool,
    /// The last round that found it on the ready list.
    pub tried_in: u64,
}

impl Socket {
    pub fn new(
        stream: net::TcpStream,
        tls: Option<Box<Tls>>,
        permit: Permit,
        slot: usize,
        task: &Waker,
    ) -> Self {
        // SAFETY: the descriptor is a connected TCP socket, and `into_raw_fd` gives up its only owner.
        let stream = unsafe { TcpStream::from_raw_fd(stream.into_raw_fd()) };
        let waker = Arc::new(SocketWaker { slot, task: task.clone() }).into();
        Self { stream, tls, waker, permit: Some(permit), is_listening: false, tried_in: 0 }
    }

    pub fn receive(&mut self, buffer: &mut [u8], expects_more: bool) -> Poll<io::Result<usize>> {
        // glommio would queue a poll. If more comes by the next round, it is cheaper to try again then.
        if expects_more {
            // SAFETY: the stream keeps its descriptor open.
            let fd = unsafe { BorrowedFd::borrow_raw(self.stream.as_raw_fd()) };
            match rustix::net::recv(fd, &mut *buffer, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                result => return Poll::Ready(result.map(|(len, _)| len).map_err(Into::into)),
            }
        }
        let context = &mut Context::from_waker(&self.waker);
        let result = Pin::new(&mut self.stream).poll_read(context, buffer);
        match result {
            Poll::Pending => self.is_listening = true,
            Poll::Ready(Ok(len @ 1..)) if len < buffer.len() => {
                // After a short read glommio has queued a poll. This only leaves the waker with it.
                let again = Pin::new(&mut self.stream).poll_read(context, &mut buffer[len..]);
                assert!(again.is_pending(), "the reactor cannot have run in between");
                self.is_listening = true;
            }
            Poll::Ready(_) => {}
        }
        result
    }
}
