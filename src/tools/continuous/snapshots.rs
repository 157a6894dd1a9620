//! Copies a snapshot from the server to the store, without holding it in memory or on this machine's disk.

use std::io;
use std::io::Read;

use anyhow::{Context, Result, bail};
use storage::SealCheck;

use super::catalog::StoredSnapshot;
use super::lease::Lease;
use crate::admin::history::{FaultReason, HistoryName, StreamFault};
use crate::terminal::text;
use crate::tools::admin_client::http::AdminClient;

/// Fails at its end if the snapshot is not whole, so that the store never gives it a name.
struct CheckedSnapshot<R> {
    body: R,
    check: SealCheck,
}

impl<R: Read> Read for CheckedSnapshot<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.body.read(buffer)?;
        self.check.feed(&buffer[..count]);
        if count == 0 && !buffer.is_empty() && !self.check.is_sealed() {
            return Err(io::Error::other("the server's snapshot does not match its checksum"));
        }
        Ok(count)
    }
}

pub fn store_snapshot(admin: &AdminClient, lease: &Lease<'_>) -> Result<StoredSnapshot> {
    let response = admin.download("snapshot?keep=false&compress=false&dated=true")?;
    let header = |name| {
        let value = response.headers().get(name).and_then(|value| value.to_str().ok());
        value.with_context(|| format!("the server's snapshot has no {name} header"))
    };
    let snapshot = StoredSnapshot {
        zxid: text::parse_zxid(header("last_zxid")?).map_err(anyhow::Error::msg)?,
        time_ms: header("snapshot_time_ms")?.parse()?,
        bytes: header("snapshot_size")?.parse()?,
    };
    let history: HistoryName = header("history")?.parse().map_err(anyhow::Error::msg)?;
    let mut manifest = lease.manifest();
    if manifest.end().is_some_and(|end| !manifest.history.may_become(history, end.zxid)) {
        bail!(StreamFault::new(
            FaultReason::OtherHistory,
            format!("the server now has the history {history}")
        ));
    }
    manifest.history = history;
    drop(manifest);
    let body = response.into_body().into_reader();
    lease.store.put(&snapshot.name(), CheckedSnapshot { body, check: SealCheck::default() })?;
    tracing::info!(zxid = %snapshot.zxid, bytes = snapshot.bytes, "stored a snapshot");
    Ok(snapshot)
}
