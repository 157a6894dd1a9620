//! Keeps a backup small and quick to restore: new snapshots, merges of short logs, and retention.

use std::time::Duration;

use anyhow::Result;
use storage::{file_header, leading_records};

use super::catalog::{Catalog, DamagedLog, StoredLog};
use super::lease::Lease;
use super::manifest::End;
use super::servers::Servers;
use super::snapshots::store_snapshot;
use crate::tools::object_store::ObjectStore;

const MAX_SNAPSHOT_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// A snapshot is due after this much log, or after its own size if that is more.
const LOG_BYTES_PER_SNAPSHOT: u64 = 256 << 20;

/// Files expire a snapshot at a time, so they outlive `keep` by about this much.
pub fn snapshot_interval(keep: Duration) -> Duration {
    (keep / 4).min(MAX_SNAPSHOT_INTERVAL)
}

/// One step's failure does not hold up the others: a full store needs its retention most.
/// `damaged` has the logs that merges have found so. They stay until they expire, and count as missing.
pub fn tidy(
    servers: &Servers<'_>,
    lease: &Lease<'_>,
    keep: Duration,
    damaged: &mut Vec<StoredLog>,
) -> Result<()> {
    let Some(end) = lease.stored_end() else { return Ok(()) };
    let catalog = Catalog::read(lease.store)?;
    let expired = expire(lease, &catalog, end, keep);
    let mut catalog = if matches!(expired, Ok(0)) { catalog } else { Catalog::read(lease.store)? };
    damaged.retain(|log| catalog.logs.contains(log));
    catalog.logs.retain(|log| !damaged.contains(log));
    let merges = catalog.merges().into_iter().map(|range| merge(lease.store, &catalog.logs[range], damaged));
    let merged = Vec::from_iter(merges).into_iter().collect();
    catalog.logs.retain(|log| !damaged.contains(log));
    let snapshot = match needs_snapshot(lease.store, &catalog, end, keep) {
        true => servers.current().and_then(|admin| store_snapshot(&admin, lease)).map(drop),
        false => Ok(()),
    };
    expired.and(snapshot).and(merged)
}

/// `keep` counts back from the backup's end, so a backup whose server is gone does not waste away.
fn expire(lease: &Lease<'_>, catalog: &Catalog, end: End, keep: Duration) -> Result<usize> {
    let cutoff_ms = end.complete_until_ms.saturating_sub(keep.as_millis().try_into().unwrap_or(i64::MAX));
    let expired = catalog.expired(cutoff_ms, end.zxid);
    expired.iter().try_for_each(|name| lease.store.delete(name))?;
    catalog.covered.iter().try_for_each(|log| lease.store.delete(&log.name()))?;
    if !expired.is_empty() {
        tracing::info!(files = expired.len(), "deleted what is older than --keep");
    }
    if let Some(oldest) = catalog.snapshots.first() {
        let mut manifest = lease.manifest();
        let stale =
            manifest.ends.iter().take_while(|earlier| earlier.zxid < oldest.zxid.min(end.zxid)).count();
        manifest.ends.drain(..stale);
    }
    Ok(expired.len())
}

fn needs_snapshot(store: &ObjectStore, catalog: &Catalog, end: End, keep: Duration) -> bool {
    let Some(newest) = catalog.snapshots.last().filter(|newest| catalog.reach_from(newest.zxid) >= end.zxid)
    else {
        tracing::error!(
            "files in {store} are missing or damaged, so some moments cannot be restored; storing a new snapshot"
        );
        return true;
    };
    let log_bytes: u64 = catalog.chain_after(newest.zxid).map(|log| log.bytes).sum();
    let age_ms = end.complete_until_ms.saturating_sub(newest.time_ms);
    let is_old = age_ms > snapshot_interval(keep).as_millis() as i64;
    newest.zxid < end.zxid && (is_old || log_bytes > newest.bytes.max(LOG_BYTES_PER_SNAPSHOT))
}

/// Merges the logs on each side of a damaged one.
fn merge(store: &ObjectStore, logs: &[StoredLog], damaged: &mut Vec<StoredLog>) -> Result<()> {
    let mut sound = Vec::new();
    for &log in logs {
        match log.require(store) {
            Err(error) if error.is::<DamagedLog>() => {
                tracing::error!("{error:#}; no moment from there to the next snapshot can be restored");
                damaged.push(log);
                replace_by_one(store, &std::mem::take(&mut sound))?;
            }
            records => sound.push((log, records?)),
        }
    }
    replace_by_one(store, &sound)
}

fn replace_by_one(store: &ObjectStore, logs: &[(StoredLog, Vec<u8>)]) -> Result<()> {
    let [(first, _), _, ..] = *logs else { return Ok(()) };
    let (mut content, mut last) = (file_header(first.after).to_vec(), first.after);
    for (log, records) in logs {
        let start =
            leading_records(records).find(|record| record.zxid > last).map_or(records.len(), |it| it.offset);
        content.extend(&records[start..]);
        last = log.last;
    }
    store.put(&StoredLog { last, ..first }.name(), &content[..])?;
    logs.iter().try_for_each(|(log, _)| store.delete(&log.name()))
}
