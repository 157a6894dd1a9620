//! One client's socket on a glommio executor.

use std::cell::RefCell;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::{io, mem, net};

use futures_io::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown};

use super::accept::Permit;
use super::tls::Tls;
use crate::runtime::client_io::idle_poller::IdlePoller;

/// A socket that is ready again within this many rounds will probably be ready in the next.
const PROMPT_WITHIN_ROUNDS: u64 = 4;
/// After so many such times in a row it leaves the set. glommio's own poll is a microsecond quicker.
const HOT_AFTER: u8 = 8;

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
    pub stream: ClientStream,
    pub tls: Option<Box<Tls>>,
    /// `None` once this side has been shut down.
    pub permit: Option<Permit>,
}

pub struct ClientStream {
    inner: TcpStream,
    waker: Waker,
    /// It is on the ready list, or will be when bytes arrive.
    is_listening: bool,
    /// The last round that found it on the ready list.
    tried_in: u64,
    /// How many times in a row it has been eager.
    run: u8,
    /// The next round is to try it, unasked.
    retry_next_round: bool,
}

impl ClientStream {
    pub fn new(stream: net::TcpStream, slot: usize, task: &Waker) -> Self {
        // SAFETY: the descriptor is a connected TCP socket, and `into_raw_fd` gives up its only owner.
        let inner = unsafe { TcpStream::from_raw_fd(stream.into_raw_fd()) };
        let waker = Arc::new(SocketWaker { slot, task: task.clone() }).into();
        Self { inner, waker, is_listening: false, tried_in: 0, run: 0, retry_next_round: false }
    }

    fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream keeps its descriptor open.
        unsafe { BorrowedFd::borrow_raw(self.inner.as_raw_fd()) }
    }

    /// Sees to it that the slot comes on to the ready list, at the latest when bytes arrive.
    pub fn listen(&mut self, slot: usize, set: &IdlePoller) {
        if mem::replace(&mut self.is_listening, true) {
            return;
        }
        if !self.retry_next_round {
            if set.watch(self.fd(), slot).is_ok() {
                return;
            }
            // The kernel has no room for it, so glommio must do the waiting.
            self.run = HOT_AFTER;
        }
        READY.with_borrow_mut(|ready| ready.push(slot));
    }

    /// It has been taken off the ready list. Returns whether for the first time in this round.
    pub fn on_ready(&mut self, round: u64, set: &IdlePoller) -> bool {
        match round - mem::replace(&mut self.tried_in, round) {
            0 => return false,
            1..=PROMPT_WITHIN_ROUNDS => self.run = self.run.saturating_add(1),
            _ => self.run = 0,
        }
        if self.run == HOT_AFTER {
            set.forget(self.fd());
        }
        self.is_listening = false;
        true
    }

    pub fn receive(&mut self, buffer: &mut [u8], is_shard_busy: bool) -> Poll<io::Result<usize>> {
        if !is_shard_busy && self.run >= HOT_AFTER {
            self.retry_next_round = true;
            return self.receive_or_poll(buffer);
        }
        let result = rustix::net::recv(self.fd(), buffer, RecvFlags::DONTWAIT);
        // If more comes by the next round, it is cheaper to try again then than to wait for it.
        self.retry_next_round = is_shard_busy && self.run > 0 && result.is_ok();
        match result {
            Err(Errno::AGAIN | Errno::INTR) => {
                self.run = 0;
                Poll::Pending
            }
            result => Poll::Ready(result.map(|(len, _)| len).map_err(Into::into)),
        }
    }

    fn receive_or_poll(&mut self, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let context = &mut Context::from_waker(&self.waker);
        let result = Pin::new(&mut self.inner).poll_read(context, buffer);
        match result {
            Poll::Pending => self.is_listening = true,
            Poll::Ready(Ok(len @ 1..)) if len < buffer.len() => {
                // After a short read glommio has queued a poll. This only leaves the waker with it.
                let again = Pin::new(&mut self.inner).poll_read(context, &mut buffer[len..]);
                assert!(again.is_pending(), "the reactor cannot have run in between");
                self.is_listening = true;
            }
            Poll::Ready(_) => {}
        }
        result
    }

    /// If the socket is full, it comes on to the ready list once it has room.
    pub fn send(&mut self, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match rustix::net::send(self.fd(), bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR) => {
                Pin::new(&mut self.inner).poll_write(&mut Context::from_waker(&self.waker), bytes)
            }
            result => Poll::Ready(result.map_err(Into::into)),
        }
    }

    pub fn stop_sending(&self) -> io::Result<()> {
        Ok(rustix::net::shutdown(self.fd(), Shutdown::Write)?)
    }
}
