//! The time that the leader gave a txn, which only the logs know.

use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use proto::Zxid;
use proto::txn::Txn;
use storage::leading_records;

use super::log_cursor::LogCursor;
use super::stream::{CATCH_UP_TIMEOUT, POLL_INTERVAL, files_of};
use crate::admin::monitor::Monitor;

/// The txn must be committed.
pub fn time_of(monitor: &Monitor, zxid: Zxid) -> Result<i64> {
    let deadline = Instant::now() + CATCH_UP_TIMEOUT;
    // The others may have committed it before this member logged it.
    while monitor.sequencer.log_extent().is_none_or(|(extent, _)| extent.logged < zxid) {
        ensure!(Instant::now() < deadline, "this server has not logged the txn {zxid} yet");
        thread::sleep(POLL_INTERVAL);
    }
    let mut cursor = LogCursor::new(files_of(monitor), Zxid(zxid.0 - 1), None);
    while cursor.has_work(zxid) {
        if let Some(record) = leading_records(&cursor.read(zxid)?).next() {
            return Txn::peek_time(record.txn).with_context(|| format!("cannot decode the txn {zxid}"));
        }
    }
    bail!("this server's logs have no txn {zxid}")
}
