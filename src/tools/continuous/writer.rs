//! `backup --follow`: checks the destination, and runs the copier with the threads that support it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use proto::Zxid;

use super::catalog::{Catalog, MERGE_COUNT};
use super::complaints::Complaints;
use super::copier::{Copier, Position, RETRY_INTERVAL};
use super::housekeeping;
use super::lease::{Lease, RENEW_INTERVAL, SecondWriter};
use super::manifest::Manifest;
use super::servers::Servers;
use crate::admin::history::{FaultReason, HistoryName, StreamLine};
use crate::tools::admin_client::txn_stream::{StreamQuery, StreamReader, reason_of};
use crate::tools::object_store::{ObjectStore, Unavailable};

const MAX_TIDY_INTERVAL: Duration = Duration::from_secs(60);
const REPORT_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Runs until `stop` is set. It fails only for what no waiting would cure.
pub fn follow(servers: &Servers<'_>, store: &ObjectStore, keep: Duration, stop: &AtomicBool) -> Result<()> {
    let _lock = match store {
        ObjectStore::Folder(folder) => {
            require_no_strangers(store)?;
            let lock = folder.lock().with_context(|| format!("cannot write to {store}"))?;
            Some(lock.ok_or(SecondWriter(store.to_string()))?)
        }
        ObjectStore::S3(_) => None,
    };
    let other_ensemble = |error: anyhow::Error| match reason_of(&error) {
        Some(FaultReason::OtherHistory) => {
            error.context(format!("{store} holds the backup of another ensemble; choose a new destination"))
        }
        _ => error,
    };
    let Some((lease, position)) = begin(servers, store, stop).map_err(other_ensemble)? else { return Ok(()) };
    let logs_written = AtomicUsize::new(0);
    thread::scope(|scope| {
        let renewer = scope.spawn(|| renew(&lease, stop));
        for index in 0..servers.count {
            let lease = &lease;
            scope.spawn(move || report(servers, index, lease, stop));
        }
        scope.spawn(|| keep_tidy(servers, &lease, keep, &logs_written, stop));
        let copied = Copier::new(&lease, position, stop, &logs_written).run(servers);
        stop.store(true, Relaxed);
        renewer.join().expect("a panic ends the process")?;
        copied.map_err(other_ensemble).and(lease.release())
    })?;
    tracing::info!(zxid = %lease.stored_end().map_or(Zxid::ZERO, |end| end.zxid), "stopped");
    Ok(())
}

/// Waits for a server and the store. `None` if it is stopped meanwhile.
fn begin<'a>(
    servers: &Servers<'_>,
    store: &'a ObjectStore,
    stop: &AtomicBool,
) -> Result<Option<(Lease<'a>, Option<Position>)>> {
    let mut complaints = Complaints::about("starting");
    while !stop.load(Relaxed) {
        match try_to_begin(servers, store) {
            Ok(begun) => return Ok(Some(begun)),
            Err(error) if error.is::<Unavailable>() => complaints.on_failure(&error),
            Err(error) => return Err(error),
        }
        servers.move_on();
        thread::sleep(RETRY_INTERVAL);
    }
    Ok(None)
}

fn try_to_begin<'a>(servers: &Servers<'_>, store: &'a ObjectStore) -> Result<(Lease<'a>, Option<Position>)> {
    let found = require_no_strangers(store).inspect_err(|error| {
        if error.is::<Unavailable>() {
            // So that the metric grows, even if the store never works.
            let _ = (0..servers.count).find(|&index| servers.report(index, None).is_ok());
        }
    })?;
    let known = match found {
        Some(found) if found.end().is_some() || !Catalog::read(store)?.snapshots.is_empty() => {
            Some(found.history)
        }
        _ => None,
    };
    let history = ask_history(servers, known).map_err(|error| match reason_of(&error) {
        Some(FaultReason::OtherHistory | FaultReason::BadRequest) => error,
        _ => Unavailable(format!("{error:#}")).into(),
    })?;
    let lease = Lease::take(store, history)?;
    Position::find(&lease).map(|position| (lease, position))
}

/// Snapshots and logs without a manifest may be any ensemble's.
fn require_no_strangers(store: &ObjectStore) -> Result<Option<Manifest>> {
    let names = store.list()?.into_iter().map(|(name, _)| name);
    let stranger = names
        .into_iter()
        .find(|name| ["snapshot.", "log.", "version-2"].iter().any(|it| name.starts_with(it)));
    match (Manifest::read(store)?, stranger) {
        (None, Some(name)) => {
            bail!("{store} has {name:?}, which --follow did not write; choose an empty destination")
        }
        (manifest, _) => Ok(manifest),
    }
}

fn ask_history(servers: &Servers<'_>, history: Option<HistoryName>) -> Result<HistoryName> {
    let query = StreamQuery { history, to: Some(Zxid::ZERO), ..StreamQuery::default() };
    match StreamReader::open(&servers.current()?, &query)?.next_line()? {
        StreamLine::Heartbeat(mark) => Ok(mark.history),
        _ => bail!("the stream does not begin with a heartbeat"),
    }
}

fn renew(lease: &Lease<'_>, stop: &AtomicBool) -> Result<()> {
    let mut complaints = Complaints::about("updating the manifest");
    while !stop.load(Relaxed) {
        let due = Instant::now() + RENEW_INTERVAL;
        match lease.renew() {
            Err(error) if error.is::<SecondWriter>() => {
                stop.store(true, Relaxed);
                return Err(error);
            }
            result => complaints.note(result),
        };
        thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    Ok(())
}

/// Tells a server only of what a restore would find.
fn report(servers: &Servers<'_>, index: usize, lease: &Lease<'_>, stop: &AtomicBool) {
    let mut complaints = Complaints::about("reporting the backup's age");
    let mut reported = None;
    while !stop.load(Relaxed) {
        let reached = lease.stored_end().map(|end| end.complete_until_ms);
        if reported != Some(reached) {
            reported = complaints.note(servers.report(index, reached)).map(|()| reached);
        }
        thread::sleep(if reported.is_some() { REPORT_CHECK_INTERVAL } else { RENEW_INTERVAL });
    }
}

fn keep_tidy(
    servers: &Servers<'_>,
    lease: &Lease<'_>,
    keep: Duration,
    logs_written: &AtomicUsize,
    stop: &AtomicBool,
) {
    let mut complaints = Complaints::about("housekeeping");
    let interval = housekeeping::snapshot_interval(keep).min(MAX_TIDY_INTERVAL);
    let mut damaged = Vec::new();
    let (end_at_start, mut due) = (lease.stored_end(), Instant::now());
    while !stop.load(Relaxed) {
        thread::sleep(RETRY_INTERVAL);
        // Until the end moves, the copier may still find that the server is not this backup's.
        if lease.stored_end() != end_at_start
            && (Instant::now() >= due || logs_written.load(Relaxed) >= MERGE_COUNT)
        {
            logs_written.store(0, Relaxed);
            complaints.note(housekeeping::tidy(servers, lease, keep, &mut damaged));
            due = Instant::now() + interval;
        }
    }
}
