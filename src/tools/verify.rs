//! Checking every file, and the history that they make together.

use std::fmt;

use anyhow::{Result, ensure};
use proto::Zxid;
use state::tree::ZxidDigest;
use storage::{Damage, HistoryFile, LogTail, Snapshot, StorageError};

use super::archive::{Archive, LoadedTree, StopAt};
use super::txns;
use crate::terminal::{progress, text};

#[derive(serde::Serialize)]
pub struct VerifyReport {
    pub sound: bool,
    checks: Vec<CheckRow>,
}

#[derive(serde::Serialize)]
struct CheckRow {
    subject: String,
    result: &'static str,
    detail: String,
}

const OK: &str = "ok";
/// What a crash leaves behind, and recovery allows for.
const INTERRUPTED: &str = "interrupted";
const DAMAGED: &str = "damaged";

type CheckResult = Result<(&'static str, String)>;

pub fn verify(archive: &Archive) -> Result<VerifyReport> {
    let mut checks = Vec::new();
    let mut note = |subject: String, found: CheckResult| {
        let (result, detail) = match found {
            Ok(verdict) => verdict,
            // That says nothing of what the file holds.
            Err(error) if is_unread(&error) => return Err(error),
            Err(error) => (DAMAGED, format!("{error:#}")),
        };
        checks.push(CheckRow { subject, result, detail });
        Ok(())
    };
    let name = |file: &HistoryFile| file.path.file_name().unwrap_or_default().display().to_string();
    let bar = progress::count("checking", archive.snapshots.len() + archive.logs.len());
    for file in &archive.snapshots {
        note(name(file), check_snapshot(archive, file))?;
        bar.inc(1);
    }
    let mut last = None;
    for file in &archive.logs {
        note(name(file), check_log(archive, file, &mut last))?;
        bar.inc(1);
    }
    drop(bar);
    if !archive.snapshots.is_empty() {
        note(
            "history".into(),
            archive.state_at(StopAt::Latest).and_then(|state| check_history(archive, &state)),
        )?;
    }
    let sound = checks.iter().all(|check| check.result != DAMAGED);
    // Damage is certain from a part of the files, but soundness is not.
    if sound {
        archive.require_logs(StopAt::Latest)?;
    }
    Ok(VerifyReport { sound, checks })
}

fn is_unread(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(StorageError::Io { .. }))
}

fn check_snapshot(archive: &Archive, file: &HistoryFile) -> CheckResult {
    let Snapshot { tree, digest, .. } = match archive.load_snapshot(file) {
        Err(error) if matches!(error.downcast_ref(), Some(Damage::Unfinished { .. })) => {
            return Ok((INTERRUPTED, error.to_string()));
        }
        loaded => loaded?,
    };
    let remark = match digest {
        None => "no digest".into(),
        Some(ZxidDigest { zxid, .. }) if zxid > tree.zxid() => format!("taken during writes up to {zxid}"),
        Some(ZxidDigest { digest, .. }) if digest == tree.digest() => "digest matches".into(),
        Some(ZxidDigest { zxid, digest }) => {
            // ZooKeeper may have been half way through the next txn.
            let next = Zxid(zxid.0 + 1);
            let matches_next_txn =
                |state: LoadedTree| state.tree.zxid() == next && state.digest_mismatches == 0;
            ensure!(
                archive.replay(file, next).is_ok_and(matches_next_txn),
                "its digest is {digest:#x}, but its znodes give {:#x}",
                tree.digest()
            );
            format!("taken during writes up to {next}")
        }
    };
    Ok((OK, format!("{} znodes, {remark}", tree.descendant_count("/") + 1)))
}

/// `last` is the zxid at which the logs before this one end, if they were sound.
fn check_log(archive: &Archive, file: &HistoryFile, last: &mut Option<Zxid>) -> CheckResult {
    let mut count = 0u64;
    let mut gap = None;
    let mut reached = last.take();
    let tail = txns::read(&file.path, &archive.files.read(&file.path)?, |txn| {
        let zxid = txn.header.zxid;
        // A member that was synced by SNAP has no log of the txns in that snapshot.
        let is_covered_by_snapshot = || {
            archive
                .snapshots
                .iter()
                .any(|snapshot| zxid.follows(snapshot.zxid) && Some(snapshot.zxid) > reached)
        };
        if let Some(before) =
            reached.filter(|&before| zxid > before && !zxid.follows(before) && !is_covered_by_snapshot())
        {
            gap.get_or_insert_with(|| format!("txns are missing: {zxid} comes after {before}"));
        }
        count += 1;
        reached = reached.max(Some(zxid));
        Ok(())
    })?;
    *last = reached;
    let extent =
        reached.filter(|_| count > 0).map_or("no txns".into(), |last| format!("{count} txns, up to {last}"));
    Ok(match (gap, tail) {
        (Some(gap), _) => (DAMAGED, gap),
        (None, LogTail::Clean) => (OK, extent),
        (None, LogTail::Torn) if archive.logs.last() != Some(file) => {
            (DAMAGED, format!("{extent}, then a blank sector"))
        }
        (None, _) => (INTERRUPTED, format!("{extent}, then part of a write")),
    })
}

fn check_history(archive: &Archive, state: &LoadedTree) -> CheckResult {
    ensure!(state.digest_mismatches == 0, "{} digests do not match the tree", state.digest_mismatches);
    let znodes = state.tree.descendant_count("/") + 1;
    let zxid = state.tree.zxid();
    let digest = state.tree.digest();
    let logs = if archive.logs.is_empty() {
        "no logs (see --log-dir)".into()
    } else {
        format!("{} txns replayed", state.replayed_txns)
    };
    let summary = format!("{znodes} znodes at {zxid}, digest {digest:#x}, {logs}");
    Ok(match state.fuzzy_until {
        Some(later) => (INTERRUPTED, format!("{summary}; it has parts of txns up to {later}")),
        None => (OK, summary),
    })
}

impl fmt::Display for VerifyReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |check: &CheckRow| [check.subject.clone(), check.result.into(), check.detail.clone()];
        f.write_str(&text::table(["CHECKED", "RESULT", "DETAIL"], self.checks.iter().map(row)))
    }
}
