//! Logs are written by a thread of their own, so a stalled reader or disk stalls no other.

use std::io::Write;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use super::exit::{ServerExit, ServerFailure};
use crate::admin::Reload;
use crate::config::Config;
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

/// Returns the audit log, if there is to be one. SIGHUP reopens the files, and then calls `reload` if that is set.
pub fn start(
    level: Level,
    config: &Config,
    audit_queue_bytes: usize,
    reload: Arc<OnceLock<Reload>>,
) -> Result<Option<AuditLog>, ServerFailure> {
    let logs = &config.monitoring.logs;
    let open = |key, path| {
        let refusal = |error| ServerFailure::new(ServerExit::BadConfiguration, format!("{key}: {error}"));
        LogFile::open(path, logs.is_json).map_err(refusal)
    };
    let log = open("ringkeeper.logFile", logs.file.as_deref())?;
    let audit = match logs.audit_file.as_deref() {
        Some(path) if logs.has_audit => open("ringkeeper.auditFile", Some(path))?,
        _ => log.clone(),
    };
    let (queue, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(QUEUE_LINES)
        .thread_name("log")
        .finish(log.clone());
    *WRITER.lock().expect("a panic ends the process") = Some(RunningLog { guard, file: log.clone() });
    let format = tracing_subscriber::fmt()
        .with_writer(queue)
        .with_max_level(level)
        .with_target(false)
        .with_thread_names(true);
    match logs.is_json {
        true => format.json().flatten_event(true).init(),
        false => format.init(),
    }
    watch_hangups([log, audit.clone()], reload)?;
    Ok(logs
        .has_audit
        .then(|| AuditLog::start(audit, config.policy.clone(), audit_queue_bytes))
        .transpose()?)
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
