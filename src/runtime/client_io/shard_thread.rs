//! A shard's thread: its endless run of rounds, and how it sleeps between them.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use anyhow::ensure;
use core_affinity::CoreId;
use glommio::LocalExecutor;
use rustix::event::{EventfdFlags, eventfd};

use super::event_loop::{Driver, EventLoop, Pause};
use super::executor;
use super::glommio_sleep::GlommioSleep;
use super::poller::Poller;
use super::recv_batch::RecvBatch;
use crate::host::io_driver::DriverChoice;
use crate::host::numa::NumaNode;
use crate::host::{clock, time_slice};

/// A sleep in glommio costs several system calls, and interrupts the other cores (assumptions 5 and 12 in
/// `executor.rs`). So a shard whose last sleep was shorter than this waits on its epoll set itself.
const LONG_SLEEP: Duration = Duration::from_millis(10);

pub struct ShardThread {
    poller: Poller,
    /// Makes the poller's set readable.
    waker: Waker,
    /// `None` without io_uring.
    executor: Option<LocalExecutor>,
}

struct EventfdWaker(OwnedFd);

impl Wake for EventfdWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        rustix::io::write(&self.0, &1u64.to_ne_bytes()).expect("an eventfd accepts a write");
    }
}

impl ShardThread {
    /// Pins the calling thread. `choice` becomes the driver in use.
    pub fn prepare(choice: &mut DriverChoice, core: Option<usize>, node: &NumaNode) -> anyhow::Result<Self> {
        if let Some(id) = core {
            ensure!(
                core_affinity::set_for_current(CoreId { id }),
                "core {id} is not one that this process may use"
            );
        }
        node.allocate_here();
        let (poller, wake_fd) = (Poller::new()?, eventfd(0, EventfdFlags::CLOEXEC)?);
        poller.set.add_wake_fd(wake_fd.as_fd())?;
        let waker = Arc::new(EventfdWaker(wake_fd)).into();
        Ok(Self { poller, waker, executor: choice.try_io_uring(executor::make)? })
    }

    /// Never returns.
    pub fn run(self, driver: Driver) {
        time_slice::shorten();
        let (Self { poller, waker, executor }, mut received) = (self, RecvBatch::default());
        let Some(executor) = executor else {
            let mut event_loop = EventLoop::new(driver, poller, waker);
            loop {
                run_until_idle(&mut event_loop, &mut received);
                event_loop.poller.wait(Duration::MAX);
            }
        };
        executor.run(async move {
            let sleep = GlommioSleep::new(waker).await;
            let mut event_loop = EventLoop::new(driver, poller, sleep.clone().into());
            let mut last_sleep = Duration::ZERO;
            loop {
                run_until_idle(&mut event_loop, &mut received);
                let began = Instant::now();
                if last_sleep < LONG_SLEEP {
                    event_loop.poller.wait(Duration::MAX);
                } else {
                    sleep.until_readable(&event_loop.poller.set).await;
                    event_loop.poller.wait(Duration::ZERO);
                }
                last_sleep = began.elapsed();
            }
        })
    }
}

/// Returns once only a socket or a wake can bring more work.
fn run_until_idle(event_loop: &mut EventLoop, received: &mut RecvBatch) {
    loop {
        let timeout = match event_loop.run_round(received) {
            Pause::None => Duration::ZERO,
            Pause::Until(deadline) => Duration::from_millis((deadline - clock::now()).0),
            Pause::UntilWoken => return,
        };
        event_loop.poller.wait(timeout);
    }
}
