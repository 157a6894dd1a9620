//! One client's socket on a glommio executor.
//!
//! A socket usually waits in the [`IdlePoller`]. A socket that is ready round after round is hot, and
//! waits in a poll of glommio's. A busy shard does not wait for a socket that was just ready, but tries
//! the socket again in the next round. The numbered assumptions about glommio are in `executor.rs`.

use std::cell::RefCell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::{io, mem, net};

use futures_io::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use super::idle_poller::IdlePoller;

/// A socket that is ready again within this many rounds is prompt, and will probably be ready soon.
const PROMPT_WITHIN_ROUNDS: u64 = 4;
/// A socket that is prompt this many times in a row is hot. glommio's poll is a microsecond quicker
/// than the idle poller.
const HOT_AFTER: u8 = 8;

thread_local! {
    /// The ready list: the slots of this thread's sockets that may have bytes to read or room to send.
    pub static READY: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    /// The waker of this thread's one task. All sockets share one clone, since glommio allows only
    /// 32,767 (assumption 13).
    static SHARED_TASK: RefCell<Weak<Waker>> = const { RefCell::new(Weak::new()) };
}

/// What the reactor wakes for one socket, always on the shard's own thread.
struct SocketWaker {
    slot: usize,
    task: Arc<Waker>,
}

fn socket_waker(slot: usize, task: &Waker) -> Waker {
    let task = SHARED_TASK.with_borrow(Weak::upgrade).unwrap_or_else(|| Arc::new(task.clone()));
    SHARED_TASK.set(Arc::downgrade(&task));
    Arc::new(SocketWaker { slot, task }).into()
}

impl Wake for SocketWaker {
    fn wake(self: Arc<Self>) {
        READY.with_borrow_mut(|ready| ready.push(self.slot));
        self.task.wake_by_ref();
    }
}

pub struct ClientStream {
    inner: TcpStream,
    waker: Waker,
    /// The slot is on the ready list, or will be when bytes arrive.
    is_listening: bool,
    /// The last round that found the slot on the ready list.
    last_ready_round: u64,
    /// How many times in a row the socket has been prompt.
    prompt_streak: u8,
    /// The next round tries to receive without waiting for readiness.
    retry_next_round: bool,
}

impl ClientStream {
    pub fn new(stream: net::TcpStream, slot: usize, task: &Waker) -> Self {
        // SAFETY: the descriptor is a connected stream socket, and `into_raw_fd` gives up its only owner.
        let inner = unsafe { TcpStream::from_raw_fd(stream.into_raw_fd()) };
        let waker = socket_waker(slot, task);
        Self {
            inner,
            waker,
            is_listening: false,
            last_ready_round: 0,
            prompt_streak: 0,
            retry_next_round: false,
        }
    }

    /// Makes sure that the slot joins the ready list, at the latest when bytes arrive.
    pub fn listen(&mut self, slot: usize, poller: &IdlePoller) {
        if mem::replace(&mut self.is_listening, true) {
            return;
        }
        if !self.retry_next_round {
            if poller.watch(self.as_fd(), slot).is_ok() {
                return;
            }
            // The epoll set cannot take the socket, so glommio must poll it.
            self.prompt_streak = HOT_AFTER;
        }
        READY.with_borrow_mut(|ready| ready.push(slot));
    }

    /// Records that the slot was taken off the ready list. Returns false for a repeat within a round.
    pub fn on_ready(&mut self, round: u64, poller: &IdlePoller) -> bool {
        match round - mem::replace(&mut self.last_ready_round, round) {
            0 => return false,
            1..=PROMPT_WITHIN_ROUNDS => self.prompt_streak = self.prompt_streak.saturating_add(1),
            _ => self.prompt_streak = 0,
        }
        if self.prompt_streak == HOT_AFTER {
            poller.forget(self.as_fd());
        }
        self.is_listening = false;
        true
    }

    pub fn receive(&mut self, buffer: &mut [u8], is_shard_busy: bool) -> Poll<io::Result<usize>> {
        if !is_shard_busy && self.prompt_streak >= HOT_AFTER {
            self.retry_next_round = true;
            return self.receive_or_poll(buffer);
        }
        let result = rustix::net::recv(self.as_fd(), buffer, RecvFlags::DONTWAIT);
        // If more bytes come by the next round, another receive is cheaper than a wait.
        self.retry_next_round = is_shard_busy && self.prompt_streak > 0 && result.is_ok();
        match result {
            Err(Errno::AGAIN | Errno::INTR) => {
                self.prompt_streak = 0;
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
                // After a short read glommio has queued a poll. This call only stores the waker
                // (assumptions 10 and 11).
                let again = Pin::new(&mut self.inner).poll_read(context, &mut buffer[len..]);
                assert!(again.is_pending(), "the reactor cannot have run in between");
                self.is_listening = true;
            }
            Poll::Ready(_) => {}
        }
        result
    }

    /// If the socket is full, the slot joins the ready list once the socket has room.
    pub fn send(&mut self, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match rustix::net::send(self.as_fd(), bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR) => {
                Pin::new(&mut self.inner).poll_write(&mut Context::from_waker(&self.waker), bytes)
            }
            result => Poll::Ready(result.map_err(Into::into)),
        }
    }
}

impl AsFd for ClientStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream keeps its descriptor open.
        unsafe { BorrowedFd::borrow_raw(self.inner.as_raw_fd()) }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::io::Write as _;
    use std::mem::ManuallyDrop;
    use std::time::Duration;

    use super::*;
    use crate::runtime::client_io::executor;

    /// That is more than glommio allows wakers, and far more than a ring holds. The streams share one
    /// socket, so that the test needs no high limit on open files.
    #[test]
    fn a_shard_hears_from_more_than_100_000_sockets_at_once() {
        const SOCKETS: usize = 110_000;
        let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (accepted, _) = listener.accept().unwrap();
        let descriptor = accepted.as_raw_fd();
        let mut streams = Vec::new();
        executor::make(None, Duration::ZERO, 128).unwrap().run(poll_fn(move |task| {
            if streams.is_empty() {
                for slot in 0..SOCKETS {
                    // SAFETY: `accepted` outlives the executor, and the stream is never dropped.
                    let socket = unsafe { net::TcpStream::from_raw_fd(descriptor) };
                    let mut stream = ManuallyDrop::new(ClientStream::new(socket, slot, task.waker()));
                    assert!(stream.receive_or_poll(&mut [0]).is_pending());
                    streams.push(stream);
                }
                client.write_all(b"x").unwrap();
            }
            if READY.with_borrow(Vec::len) < SOCKETS { Poll::Pending } else { Poll::Ready(()) }
        }));
        let mut slots = READY.take();
        slots.sort_unstable();
        assert!(slots.into_iter().eq(0..SOCKETS));
    }
}
