//! The open connections of one HTTP listener. When the listener is full, an idle one makes way.

use std::io;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::JoinHandle;

use crate::host::descriptors::long_readers;

/// Even on a full listener, a caller has this long to send its request.
const MIN_IDLE: Duration = Duration::from_millis(64);
const CHECK_INTERVAL: Duration = Duration::from_millis(4);

pub(super) struct HttpCallers {
    limit: usize,
    open: Vec<HttpCaller>,
    is_crowded: Arc<AtomicBool>,
}

struct HttpCaller {
    task: JoinHandle<()>,
    activity: CallerActivity,
}

#[derive(Clone)]
pub(super) struct CallerActivity {
    state: Arc<Mutex<ActivityState>>,
    /// Has one of the last places, which are for probes.
    is_late: bool,
    is_crowded: Arc<AtomicBool>,
}

struct ActivityState {
    unfinished_answers: usize,
    waits_to_write: bool,
    last_busy: Instant,
}

/// The connection is not idle while this lives.
pub(super) struct UnfinishedAnswer(CallerActivity);

/// Tells its connection's activity when bytes wait for the caller.
pub(super) struct WatchedStream<S> {
    pub stream: Pin<Box<S>>,
    pub activity: CallerActivity,
}

impl HttpCallers {
    pub fn new(limit: usize) -> Self {
        Self { limit, open: Vec::new(), is_crowded: Arc::default() }
    }

    /// Waits for room. Later callers wait in the listener's backlog meanwhile.
    pub async fn add<F>(&mut self, serve: impl FnOnce(CallerActivity) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        loop {
            self.open.retain(|caller| !caller.task.is_finished());
            if self.open.len() < self.limit || self.close_longest_idle().await {
                break;
            }
            self.is_crowded.store(true, Relaxed);
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
        self.is_crowded.store(false, Relaxed);
        let state = ActivityState { unfinished_answers: 0, waits_to_write: false, last_busy: Instant::now() };
        let is_late = self.open.len() >= long_readers(self.limit);
        let activity =
            CallerActivity { state: Arc::new(state.into()), is_late, is_crowded: self.is_crowded.clone() };
        self.open.push(HttpCaller { task: tokio::spawn(serve(activity.clone())), activity });
    }

    /// False if no connection is idle.
    pub async fn close_longest_idle(&mut self) -> bool {
        let idle_time = |index: &usize| self.open[*index].activity.idle_time();
        let longest = (0..self.open.len()).max_by_key(idle_time);
        let Some(index) = longest.filter(|index| idle_time(index) >= MIN_IDLE) else { return false };
        let task = self.open.swap_remove(index).task;
        task.abort();
        // Either way the task has ended, and its socket is closed.
        let _ = task.await;
        true
    }
}

impl CallerActivity {
    fn state(&self) -> MutexGuard<'_, ActivityState> {
        self.state.lock().expect("a panic ends the process")
    }

    fn idle_time(&self) -> Duration {
        let state = self.state();
        match state.unfinished_answers > 0 || state.waits_to_write {
            true => Duration::ZERO,
            false => state.last_busy.elapsed(),
        }
    }

    pub fn begin_answer(&self) -> UnfinishedAnswer {
        self.state().unfinished_answers += 1;
        UnfinishedAnswer(self.clone())
    }

    /// Whether the connection should end after this answer. Callers that keep asking, or that leave many
    /// short answers unread, are never idle, and could otherwise take every place.
    pub fn must_make_way(&self) -> bool {
        self.is_late || self.is_crowded.load(Relaxed)
    }
}

impl Drop for UnfinishedAnswer {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.unfinished_answers -= 1;
        state.last_busy = Instant::now();
    }
}

impl<S> WatchedStream<S> {
    fn watch<T>(&mut self, write: impl FnOnce(Pin<&mut S>) -> Poll<T>) -> Poll<T> {
        let result = write(self.stream.as_mut());
        self.activity.state().waits_to_write = result.is_pending();
        result
    }
}

impl<S: AsyncRead> AsyncRead for WatchedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_read(task, buffer)
    }
}

impl<S: AsyncWrite> AsyncWrite for WatchedStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.watch(|stream| stream.poll_write(task, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.watch(|stream| stream.poll_flush(task))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.watch(|stream| stream.poll_shutdown(task))
    }
}
