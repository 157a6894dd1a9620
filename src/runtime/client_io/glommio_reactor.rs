//! A shard's waiting on io_uring, as the one task of a glommio executor.
//!
//! The task returns to glommio's reactor after each round. So wakes from other threads, which glommio
//! sees only there, are prompt under any load. The assumptions about glommio are in `executor.rs`.

use std::net::TcpStream;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{io, mem};

use glommio::timer::Timer;
use proto::time::Moment;

use super::idle_poller::IdlePoller;
use super::reactor::{Pause, Reactor};
use super::socket::{ClientStream, READY};
use crate::host::clock;

pub struct GlommioReactor {
    task: Waker,
    idle_poller: IdlePoller,
    timer: Option<(Moment, Timer)>,
}

impl GlommioReactor {
    pub fn new(task: Waker, idle_poller: IdlePoller) -> Self {
        Self { task, idle_poller, timer: None }
    }

    fn set_timer(&mut self, deadline: Moment) {
        let now = clock::now();
        if deadline > now && self.timer.as_ref().is_some_and(|(at, _)| *at == deadline) {
            return;
        }
        // A task that wakes itself is run again without the reactor, so a timer is the way to yield.
        // One that is due before its first poll never reaches the reactor either.
        let mut delay = Duration::from_millis((deadline - now).0).max(Duration::from_nanos(500));
        let mut timer = Timer::new(delay);
        while Pin::new(&mut timer).poll(&mut Context::from_waker(&self.task)).is_ready() {
            delay *= 2;
            timer = Timer::new(delay);
        }
        self.timer = Some((deadline, timer));
    }
}

impl Reactor for GlommioReactor {
    type Stream = ClientStream;

    fn waker(&self) -> &Waker {
        &self.task
    }

    /// Only arranges the next wake. The pause begins when the task returns.
    fn pause(&mut self, pause: Pause) {
        if !matches!(pause, Pause::Brief) {
            self.idle_poller.arm(&self.task);
        }
        match pause {
            Pause::Brief => self.set_timer(Moment::ZERO),
            Pause::Until(deadline) => self.set_timer(deadline),
            Pause::UntilWoken => self.timer = None,
        }
    }

    #[inline]
    fn take_ready(&mut self, ready: &mut Vec<usize>) {
        READY.with_borrow_mut(|woken| mem::swap(woken, ready));
        self.idle_poller.collect(&self.task, ready);
    }

    #[inline]
    fn expects_input(&self) -> bool {
        !READY.with_borrow(Vec::is_empty)
    }

    fn open(&mut self, socket: TcpStream, slot: usize) -> ClientStream {
        ClientStream::new(socket, slot, &self.task)
    }

    fn forget(&mut self, stream: ClientStream) {
        self.idle_poller.forget(stream.as_fd());
    }

    #[inline]
    fn listen(&mut self, stream: &mut ClientStream, slot: usize) {
        stream.listen(slot, &self.idle_poller);
    }

    #[inline]
    fn on_ready(&mut self, stream: &mut ClientStream, round: u64) -> bool {
        stream.on_ready(round, &self.idle_poller)
    }

    #[inline]
    fn receive(
        &mut self,
        stream: &mut ClientStream,
        buffer: &mut [u8],
        is_shard_busy: bool,
    ) -> Poll<io::Result<usize>> {
        stream.receive(buffer, is_shard_busy)
    }

    #[inline]
    fn send(&mut self, stream: &mut ClientStream, bytes: &[u8]) -> Poll<io::Result<usize>> {
        stream.send(bytes)
    }
}
