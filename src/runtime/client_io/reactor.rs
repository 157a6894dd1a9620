//! What a shard's event loop needs of io_uring or of epoll.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::task::{Poll, Waker};

use proto::time::Moment;

/// How long a shard may rest after a round. A ready socket or a wake ends any pause.
#[derive(Clone, Copy)]
pub enum Pause {
    /// Work is left, so the reactor only looks at the sockets.
    Brief,
    Until(Moment),
    UntilWoken,
}

/// Keeps a ready list: the slots whose sockets may have bytes to read or room to send.
pub trait Reactor {
    /// One client's socket. Dropping the stream closes the socket.
    type Stream: AsFd;

    /// Ends a pause, from any thread.
    fn waker(&self) -> &Waker;

    /// The next round begins after this pause.
    fn pause(&mut self, pause: Pause);

    /// Moves the ready list into `ready`, which is empty.
    fn take_ready(&mut self, ready: &mut Vec<usize>);

    /// Whether the next round should follow at once, because sockets are ready or probably will be.
    fn expects_input(&self) -> bool;

    /// The socket is in non-blocking mode.
    fn open(&mut self, socket: TcpStream, slot: usize) -> Self::Stream;

    /// For a socket that stays open under another descriptor.
    fn forget(&mut self, stream: Self::Stream);

    /// Makes sure that the slot joins the ready list, at the latest when bytes arrive.
    fn listen(&mut self, stream: &mut Self::Stream, slot: usize);

    /// Records that the slot was taken off the ready list. Returns false for a repeat within a round.
    fn on_ready(&mut self, stream: &mut Self::Stream, round: u64) -> bool;

    fn receive(
        &mut self,
        stream: &mut Self::Stream,
        buffer: &mut [u8],
        is_shard_busy: bool,
    ) -> Poll<io::Result<usize>>;

    /// If the socket is full, the slot joins the ready list once the socket has room.
    fn send(&mut self, stream: &mut Self::Stream, bytes: &[u8]) -> Poll<io::Result<usize>>;
}
