//! The threads that run a store's jobs, one for each lane, and the log writes that a ring cannot do.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{io, panic, thread};

use crossbeam_channel::{Receiver, Sender};
use storage::{Job, JobDone, Lane, LogWrite};

/// When this is dropped, each thread ends after the job that it has. Nothing waits for that: the
/// files are fit to be left at any moment.
pub struct Workers {
    lanes: Vec<Sender<Job>>,
    done: Receiver<JobDone>,
    writes: Sender<LogWrite>,
    written: Receiver<(LogWrite, io::Result<usize>)>,
}

/// The results of all `work` are reported, and `wake` is called after each.
fn start_thread<T: Send + 'static, R: Send + 'static>(
    name: String,
    work: fn(T) -> R,
    report: Sender<R>,
    wake: Arc<dyn Fn() + Send + Sync>,
) -> io::Result<Sender<T>> {
    let (sender, inbox) = crossbeam_channel::bounded(1);
    let run = move || {
        for item in inbox {
            if report.send(work(item)).is_ok() {
                wake();
            }
        }
    };
    // The store would wait for ever on a thread that had died.
    let body = || panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| std::process::abort());
    thread::Builder::new().name(name).spawn(body).map(|_| sender)
}

impl Workers {
    /// `wake` is called whenever [`Workers::next_done`] or [`Workers::next_written`] has something new.
    pub fn start(wake: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        let wake = Arc::new(wake);
        let (report, done) = crossbeam_channel::bounded(Lane::ALL.len());
        let start_lane = |lane: Lane| {
            start_thread(format!("disk-{lane:?}").to_lowercase(), Job::run, report.clone(), wake.clone())
        };
        let lanes = Lane::ALL.into_iter().map(start_lane).collect::<io::Result<_>>()?;
        let perform = |write: LogWrite| {
            let result = write.perform();
            (write, result)
        };
        let (report, written) = crossbeam_channel::bounded(1);
        Ok(Self { lanes, done, writes: start_thread("disk-log".into(), perform, report, wake)?, written })
    }

    /// Never blocks.
    pub fn write(&self, write: LogWrite) {
        assert!(self.writes.try_send(write).is_ok(), "one write is in flight at a time");
    }

    /// Never blocks.
    pub fn next_written(&self) -> Option<(LogWrite, io::Result<usize>)> {
        self.written.try_recv().ok()
    }

    /// Never blocks.
    pub fn submit(&self, job: Job) {
        let sent = self.lanes[job.lane() as usize].try_send(job);
        assert!(sent.is_ok(), "a lane takes one job at a time");
    }

    /// Never blocks.
    pub fn next_done(&self) -> Option<JobDone> {
        self.done.try_recv().ok()
    }
}
