//! Logs are written by a thread of their own, so a stalled reader or disk stalls no other.

use std::io::Write;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{io, thread};

use anyhow::Context as _;
use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;
use tracing::Level;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::SubscriberExt as _;
use tracing_subscriber::util::SubscriberInitExt as _;
use tracing_subscriber::{Layer, Registry, reload};

use super::exit::{ServerExit, ServerFailure};
use crate::admin::Reload;
use crate::config::{Config, LogConfig};
use crate::host::clock;
use crate::logging::audit::AuditLog;
use crate::logging::file::LogFile;

/// Lines that may wait to be written. Further ones are dropped.
const QUEUE_LINES: usize = 8192;
/// How long the last lines may take to be written.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

static WRITER: Mutex<Option<RunningLog>> = Mutex::new(None);

struct RunningLog {
    /// Dropping the guard writes out the queued lines.
    guard: WorkerGuard,
    file: LogFile,
}

type LineFormat = Box<dyn Layer<Registry> + Send + Sync>;

/// Changes the logs of a running server.
pub struct LogControl {
    /// The log and the audit log.
    files: [LogFile; 2],
    has_audit: bool,
    queue: NonBlocking,
    format: reload::Handle<LineFormat, Registry>,
}

impl LogControl {
    /// Opens the files, and gives the step that switches to them.
    pub fn prepare<'a>(&'a self, logs: &LogConfig) -> anyhow::Result<impl FnOnce() + use<'a>> {
        // The audit log itself is turned on or off only by a restart.
        let files = open_files(&LogConfig { has_audit: self.has_audit, ..logs.clone() })?;
        let format = line_format(logs, self.queue.clone());
        Ok(move || {
            self.files.iter().zip(&files).for_each(|(file, newer)| file.switch_to(newer));
            self.format.reload(format).expect("the subscriber lives as long as the process");
        })
    }
}

fn open_files(logs: &LogConfig) -> anyhow::Result<[LogFile; 2]> {
    let [log, audit] = logs.targets().map(|(key, path)| LogFile::open(path, logs.is_json).context(key));
    Ok([log?, audit?])
}

fn line_format(logs: &LogConfig, queue: NonBlocking) -> LineFormat {
    let level = LevelFilter::from_level(logs.level);
    let format =
        tracing_subscriber::fmt::layer().with_writer(queue).with_target(false).with_thread_names(true);
    match logs.is_json {
        true => format.json().flatten_event(true).and_then(level).boxed(),
        false => format.and_then(level).boxed(),
    }
}

/// Returns the audit log too, if there is to be one. SIGHUP reopens the files, and then calls `reload` if
/// that is set.
pub fn start(
    config: &Config,
    audit_queue_bytes: usize,
    reload: Arc<OnceLock<Reload>>,
) -> Result<(LogControl, Option<AuditLog>), ServerFailure> {
    let logs = &config.monitoring.logs;
    let refusal = |error| ServerFailure::new(ServerExit::BadConfiguration, format!("{error:#}"));
    let files = open_files(logs).map_err(refusal)?;
    let [log, audit] = files.clone();
    let (queue, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(QUEUE_LINES)
        .thread_name("log")
        .finish(log.clone());
    *WRITER.lock().expect("a panic ends the process") = Some(RunningLog { guard, file: log });
    let (layer, format) = reload::Layer::new(line_format(logs, queue.clone()));
    tracing_subscriber::registry().with(layer).init();
    watch_hangups(files.clone(), reload)?;
    let audit = logs.has_audit.then(|| AuditLog::start(audit, config.policy.clone(), audit_queue_bytes));
    Ok((LogControl { files, has_audit: logs.has_audit, queue, format }, audit.transpose()?))
}

fn watch_hangups(files: [LogFile; 2], reload: Arc<OnceLock<Reload>>) -> io::Result<()> {
    let mut hangups = Signals::new([SIGHUP])?;
    let watch = move || {
        for _ in hangups.forever() {
            match files.each_ref().map(LogFile::reopen).into_iter().collect() {
                Ok(()) => tracing::info!("reopened the log files"),
                Err(error) => tracing::error!("{error}; going on with the old file"),
            }
            // It logs its own outcome.
            drop(reload.get().map(|reload| reload()));
        }
    };
    thread::Builder::new().name("log-rotation".into()).spawn(watch).map(drop)
}

/// Writes what is queued, then `reason`, which bypasses the queue so that it cannot be dropped.
pub fn exit(code: u8, reason: Option<&str>) -> ! {
    exit_after_timeout(code);
    // The lock is held until the exit, so that a second failing thread cannot cut this message short.
    let mut writer = WRITER.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let log = writer.take().map(|RunningLog { guard, file }| {
        drop(guard);
        file
    });
    if let Some(reason) = reason {
        // A failure to write the last message cannot be reported anywhere.
        if !log.as_ref().is_some_and(|log| log.is_stderr() && log.is_json()) {
            let _ = writeln!(io::stderr(), "ringkeeper: {reason}");
        }
        if let Some(log) = log.filter(|log| !log.is_stderr() || log.is_json()) {
            let mut lines = log.lines();
            lines.add(clock::wall_ms(), Level::ERROR, "main", &[("message", reason)]);
            let _ = lines.write();
        }
    }
    std::process::exit(code.into())
}

/// A write to a full pipe never returns, and must not keep the process alive.
fn exit_after_timeout(code: u8) {
    let wait = move || {
        thread::sleep(EXIT_TIMEOUT);
        signal_hook::low_level::exit(code.into())
    };
    // If no thread can be started, the last lines are still worth the risk.
    let _ = thread::Builder::new().name("exit".into()).spawn(wait);
}

/// A server with a dead thread would go on half working, which is worse than not at all.
pub fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        exit_after_timeout(1);
        report(panic);
        exit(1, Some("stopping after an internal error"));
    }));
}
