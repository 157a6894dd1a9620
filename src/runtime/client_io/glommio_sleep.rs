//! A shard's sleep on io_uring, as the one task of a glommio executor, until its epoll set is readable.
//! The numbered assumptions about glommio are in `executor.rs`.

use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Wake, Waker};

use futures_io::AsyncRead;
use glommio::net::TcpStream;

use crate::runtime::epoll_set::EpollSet;

pub struct GlommioSleep {
    of_set: Waker,
    task: Waker,
    /// Only then is the task woken, since glommio keeps each wake until its reactor runs (assumptions 6 and 7).
    is_asleep: AtomicBool,
}

impl GlommioSleep {
    /// `of_set` makes the set readable.
    pub async fn new(of_set: Waker) -> Arc<Self> {
        let task = poll_fn(|task| Poll::Ready(task.waker().clone())).await;
        Self { of_set, task, is_asleep: false.into() }.into()
    }

    pub async fn until_readable(&self, set: &EpollSet) {
        // glommio has no call to poll an arbitrary descriptor, but polls that of a new stream once (assumption 8).
        // SAFETY: the stream is never dropped, so it only borrows the descriptor. The set stays open for as
        // long as its shard runs, and socket calls on it fail harmlessly.
        let mut stream = ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(set.as_fd().as_raw_fd()) });
        self.is_asleep.store(true, Relaxed);
        // Once the poll has ended, glommio tries a receive, which fails and frees the poll (assumptions 9 and 10).
        poll_fn(|task| Pin::new(&mut *stream).poll_read(task, &mut [0]).map(drop)).await;
        self.is_asleep.store(false, Relaxed);
    }
}

impl Wake for GlommioSleep {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.of_set.wake_by_ref();
        // In case the executor has slept through the end of the poll (assumption 4).
        if self.is_asleep.load(Relaxed) {
            self.task.wake_by_ref();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use rustix::event::{EventfdFlags, eventfd};

    use super::*;
    use crate::runtime::client_io::executor;

    #[test]
    fn a_sleep_lasts_until_the_set_is_readable_and_wakes_of_a_running_task_do_not_gather() {
        let (mut set, wake_fd) = (EpollSet::new().unwrap(), eventfd(0, EventfdFlags::CLOEXEC).unwrap());
        set.add_wake_fd(wake_fd.as_fd()).unwrap();
        executor::make().unwrap().run(async move {
            let sleep = GlommioSleep::new(Waker::noop().clone()).await;
            for _ in 0..3 {
                let waker = Waker::from(sleep.clone());
                thread::spawn(move || (0..40_000).for_each(|_| waker.wake_by_ref())).join().unwrap();
                let (asleep, wake_fd) = (sleep.clone(), wake_fd.try_clone().unwrap());
                let is_written = Arc::new(AtomicBool::new(false));
                let is_writing = is_written.clone();
                thread::spawn(move || {
                    while !asleep.is_asleep.load(Relaxed) {
                        thread::yield_now();
                    }
                    asleep.wake_by_ref();
                    is_writing.store(true, Relaxed);
                    rustix::io::write(wake_fd, &1u64.to_ne_bytes()).unwrap();
                });
                sleep.until_readable(&set).await;
                assert!(is_written.load(Relaxed));
                set.wait(Duration::ZERO, |_, _| {});
            }
        });
    }
}
