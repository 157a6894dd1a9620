//! The threads that run a store's jobs, one for each lane, and the log writes that a ring cannot do.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::thread::Thread;
use std::{io, panic, thread};

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use storage::{Job, JobDone, Lane, LogWrite};

/// When this is dropped, each thread ends after the job that it has. Nothing waits for that: the
/// files are fit to be left at any moment.
pub struct Workers {
    lanes: Vec<Worker<Job>>,
    done: Receiver<JobDone>,
    writes: Worker<LogWrite>,
    written: Receiver<(LogWrite, io::Result<usize>)>,
    /// From `write` until `next_written` returns that write.
    has_write: bool,
}

/// A thread that takes one item at a time. The thread parks instead of blocking on the channel, which
/// would first spin and yield. That would delay a sequencer on the same core, and cost the thread its
/// claim to run at once when it is next woken.
struct Worker<T> {
    /// `None` only during the drop.
    inbox: Option<Sender<T>>,
    thread: Thread,
}

impl<T> Worker<T> {
    /// Returns whether there was room for the item.
    fn give(&self, item: T) -> bool {
        let is_taken = self.inbox.as_ref().is_some_and(|inbox| inbox.try_send(item).is_ok());
        self.thread.unpark();
        is_taken
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        self.inbox = None;
        self.thread.unpark();
    }
}

/// The results of all `work` are reported, and `wake` is called after each.
fn start_thread<T: Send + 'static, R: Send + 'static>(
    name: String,
    prepare: impl FnOnce() + Send + 'static,
    work: fn(T) -> R,
    report: Sender<R>,
    wake: Arc<dyn Fn() + Send + Sync>,
) -> io::Result<Worker<T>> {
    let (sender, inbox) = crossbeam_channel::bounded(1);
    let run = move || {
        prepare();
        loop {
            match inbox.try_recv() {
                Ok(item) => {
                    if report.send(work(item)).is_ok() {
                        wake();
                    }
                }
                Err(TryRecvError::Empty) => thread::park(),
                Err(TryRecvError::Disconnected) => return,
            }
        }
    };
    // The store would wait for ever on a thread that had died.
    let body = || panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| std::process::abort());
    let thread = thread::Builder::new().name(name).spawn(body)?.thread().clone();
    Ok(Worker { inbox: Some(sender), thread })
}

impl Workers {
    /// `wake` is called whenever [`Workers::next_done`] or [`Workers::next_written`] has something new.
    /// The thread for log writes first calls `place_log_thread`.
    pub fn start(
        wake: impl Fn() + Send + Sync + 'static,
        place_log_thread: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let wake = Arc::new(wake);
        let (report, done) = crossbeam_channel::bounded(Lane::ALL.len());
        let start_lane = |lane: Lane| {
            start_thread(
                format!("disk-{lane:?}").to_lowercase(),
                || {},
                Job::run,
                report.clone(),
                wake.clone(),
            )
        };
        let lanes = Lane::ALL.into_iter().map(start_lane).collect::<io::Result<_>>()?;
        let perform = |write: LogWrite| {
            let result = write.perform();
            (write, result)
        };
        let (report, written) = crossbeam_channel::bounded(1);
        let writes = start_thread("disk-log".into(), place_log_thread, perform, report, wake)?;
        Ok(Self { lanes, done, writes, written, has_write: false })
    }

    /// Never blocks.
    pub fn write(&mut self, write: LogWrite) {
        self.has_write = true;
        assert!(self.writes.give(write), "one write is in flight at a time");
    }

    /// Never blocks.
    pub fn next_written(&mut self) -> Option<(LogWrite, io::Result<usize>)> {
        self.written.try_recv().ok().inspect(|_| self.has_write = false)
    }

    pub fn is_writing(&self) -> bool {
        self.has_write && self.written.is_empty()
    }

    /// Whether [`Workers::next_written`] has something new.
    pub fn has_written(&self) -> bool {
        self.has_write && !self.written.is_empty()
    }

    /// Never blocks.
    pub fn submit(&self, job: Job) {
        assert!(self.lanes[job.lane() as usize].give(job), "a lane takes one job at a time");
    }

    /// Never blocks.
    pub fn next_done(&self) -> Option<JobDone> {
        self.done.try_recv().ok()
    }
}
