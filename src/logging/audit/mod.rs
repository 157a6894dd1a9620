//! The audit log. A shard only queues the raw bytes of an event, and the audit thread formats and
//! writes them.

mod entry;
mod event;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;
use std::{env, fs, io, iter, thread};

use crossbeam_channel::{Receiver, Sender};
pub use event::AuditEvent;
use measure::LogThrottle;
use state::acl::AclPolicy;
use tracing::Level;

use self::entry::AuditFormatter;
use super::file::{LogFile, LogLines};
use crate::host::clock;

/// The writer sleeps this long between writes, so that shards seldom have to wake it.
const WRITE_PAUSE: Duration = Duration::from_millis(10);
const WRITE_BYTES: usize = 256 << 10;
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct AuditLog {
    events: Sender<TimedEvent>,
    counters: Arc<QueueCounters>,
    /// Past this, events are counted and dropped: a stalled disk must not stall a shard.
    max_queued_bytes: usize,
}

struct TimedEvent {
    wall_ms: i64,
    event: AuditEvent,
}

#[derive(Default)]
struct QueueCounters {
    queued_bytes: AtomicUsize,
    lost: AtomicU64,
}

impl AuditLog {
    pub fn start(file: LogFile, policy: AclPolicy, max_queued_bytes: usize) -> io::Result<Self> {
        let (events, queue) = crossbeam_channel::unbounded();
        let log = Self { events, counters: Arc::default(), max_queued_bytes };
        let user = user_name();
        let writer = AuditWriter {
            queue,
            counters: log.counters.clone(),
            formatter: AuditFormatter { policy, user },
            file,
        };
        thread::Builder::new().name("audit".into()).spawn(move || writer.run())?;
        log.record(AuditEvent::Start);
        Ok(log)
    }

    /// Never blocks.
    pub fn record(&self, event: AuditEvent) {
        if self.counters.queued_bytes.load(Relaxed) >= self.max_queued_bytes {
            self.counters.lost.fetch_add(1, Relaxed);
            return;
        }
        self.counters.queued_bytes.fetch_add(event.size(), Relaxed);
        self.events
            .send(TimedEvent { wall_ms: clock::wall_ms(), event })
            .expect("the writer lives as long as the process");
    }

    /// Events that found the queue full, or could not be written.
    pub fn lost(&self) -> u64 {
        self.counters.lost.load(Relaxed)
    }

    /// Waits a little for all that is queued to be written.
    pub fn stop(&self) {
        let (done, written) = crossbeam_channel::bounded(1);
        self.record(AuditEvent::Stop(done));
        if written.recv_timeout(STOP_TIMEOUT).is_err() {
            tracing::error!("the end of the audit log was not written: its file takes no more");
        }
    }
}

/// The name of the server's user. Containers and init scripts often leave `USER` unset or wrong.
pub fn user_name() -> String {
    let uid = rustix::process::getuid().as_raw().to_string();
    let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let own = accounts.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    own.and_then(|line| line.split(':').next()).map(String::from).or(env::var("USER").ok()).unwrap_or(uid)
}

struct AuditWriter {
    queue: Receiver<TimedEvent>,
    counters: Arc<QueueCounters>,
    formatter: AuditFormatter,
    file: LogFile,
}

impl AuditWriter {
    fn run(self) {
        let mut throttle = LogThrottle::default();
        while let Ok(first) = self.queue.recv() {
            let mut lines = self.file.lines();
            let mut taken = 0;
            let mut stop = None;
            let mut events = iter::once(first).chain(self.queue.try_iter());
            while lines.size() < WRITE_BYTES
                && let Some(TimedEvent { wall_ms, event }) = events.next()
            {
                self.counters.queued_bytes.fetch_sub(event.size(), Relaxed);
                self.format(wall_ms, &event, &mut lines);
                taken += 1;
                if let AuditEvent::Stop(done) = event {
                    stop = Some(done);
                }
            }
            if let Err(error) = lines.write() {
                self.counters.lost.fetch_add(taken, Relaxed);
                if throttle.allows(clock::now()) {
                    tracing::error!("cannot write the audit log: {error}");
                }
            }
            if let Some(done) = stop {
                // The caller may have given up.
                let _ = done.send(());
            }
            if self.queue.is_empty() {
                thread::sleep(WRITE_PAUSE);
            }
        }
    }

    fn format(&self, wall_ms: i64, event: &AuditEvent, lines: &mut LogLines<'_>) {
        self.formatter.describe(event, &mut |entry| {
            let level = if entry.result == entry::FAILURE { Level::ERROR } else { Level::INFO };
            lines.add(wall_ms, level, "audit", &entry.fields());
        });
    }
}
