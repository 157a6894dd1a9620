//! A shard's thread: its choice of reactor, and its endless run of rounds.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use anyhow::ensure;
use core_affinity::CoreId;
use glommio::LocalExecutor;

use super::epoll_reactor::EpollReactor;
use super::event_loop::{Driver, EventLoop};
use super::executor;
use super::glommio_reactor::GlommioReactor;
use super::idle_poller::IdlePoller;
use super::recv_batch::RecvBatch;
use crate::host::io_driver::DriverChoice;
use crate::host::numa::NumaNode;
use crate::host::time_slice;

pub enum ShardThread {
    IoUring(LocalExecutor, IdlePoller),
    Epoll(EpollReactor),
}

impl ShardThread {
    /// Pins the calling thread. `choice` becomes the driver in use.
    pub fn prepare(
        choice: &mut DriverChoice,
        core: Option<usize>,
        node: Option<&NumaNode>,
        spin: Duration,
        ring_depth: usize,
    ) -> anyhow::Result<Self> {
        if let Some(id) = core {
            ensure!(
                core_affinity::set_for_current(CoreId { id }),
                "core {id} is not one that this process may use"
            );
        }
        node.into_iter().for_each(NumaNode::allocate_here);
        Ok(match choice.try_io_uring(|| executor::make(core, spin, ring_depth))? {
            Some(executor) => Self::IoUring(executor, IdlePoller::new()?),
            None => Self::Epoll(EpollReactor::new(core.map_or(Duration::ZERO, |_| spin))?),
        })
    }

    /// Never returns.
    pub fn run(self, driver: Driver) {
        time_slice::shorten();
        let mut received = RecvBatch::default();
        match self {
            Self::IoUring(executor, idle_poller) => executor.run(async move {
                let task = poll_fn(|task| Poll::Ready(task.waker().clone())).await;
                let mut event_loop = EventLoop::new(driver, GlommioReactor::new(task, idle_poller));
                poll_fn(|_| {
                    event_loop.run_round(&mut received);
                    Poll::Pending
                })
                .await
            }),
            Self::Epoll(reactor) => {
                let mut event_loop = EventLoop::new(driver, reactor);
                loop {
                    event_loop.run_round(&mut received);
                }
            }
        }
    }
}
