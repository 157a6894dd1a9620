//! Writing a past state into a new data directory.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use proto::txn::{Change, Txn, TxnHeader};
use proto::{Epoch, HistoryId, Zxid};
use state::tree::Tree;
use storage::{Compression, SnapshotFormat, write_snapshot};

use super::archive::StopAt;
use super::past::Past;
use crate::terminal::{progress, text};

/// ZooKeeper loads a snapshot without trailers whatever its settings.
const FORMAT: SnapshotFormat =
    SnapshotFormat { compression: Compression::None, with_digest: false, with_last_zxid: false };

pub struct RestorePlan<'a> {
    pub into: &'a Path,
    pub stop_at: StopAt,
    pub above: Option<Zxid>,
    pub ignore_digest: bool,
}

#[derive(serde::Serialize)]
pub struct RestoreReport {
    file: String,
    #[serde(serialize_with = "text::shown")]
    restored_zxid: Zxid,
    #[serde(serialize_with = "text::shown")]
    new_zxid: Zxid,
    source_snapshot: String,
    replayed_txns: u64,
    znodes: usize,
    dropped_sessions: usize,
    dropped_ephemerals: usize,
    fuzzy_until: Option<String>,
}

pub fn restore(past: &Past, plan: &RestorePlan<'_>) -> Result<RestoreReport> {
    let dir = plan.into.join("version-2");
    require_vacant(plan.into, &dir)?;
    let state = past.state_at(plan.stop_at)?;
    ensure!(
        state.digest_mismatches == 0 || plan.ignore_digest,
        "the tree does not match the digests in the source, so txns may be missing; --ignore-digest restores it anyway"
    );
    let mut tree = state.tree;
    let restored_zxid = tree.zxid();
    let seen = restored_zxid.max(plan.above.max(state.fuzzy_until).unwrap_or_default());
    let epoch = past.last_epoch()?.max(seen.epoch()).0.saturating_add(HistoryId::RESTORE_EPOCHS);
    ensure!(epoch < i32::MAX as u32, "there is no room for zxids above epoch {epoch}");
    let new_zxid = Zxid::new(Epoch(epoch), 0);
    let dropped_sessions = tree.session_count();
    let ephemerals = tree.ephemeral_count();
    close_sessions(&mut tree, new_zxid);
    let file = write(&mut tree, &dir).with_context(|| format!("cannot write to {dir:?}"))?;
    Ok(RestoreReport {
        file: file.display().to_string(),
        restored_zxid,
        new_zxid,
        source_snapshot: state.snapshot.unwrap_or_default().display().to_string(),
        replayed_txns: state.replayed_txns,
        znodes: tree.descendant_count("/") + 1,
        dropped_sessions,
        dropped_ephemerals: ephemerals - tree.ephemeral_count(),
        fuzzy_until: state.fuzzy_until.map(|zxid| zxid.to_string()),
    })
}

fn require_vacant(into: &Path, dir: &Path) -> Result<()> {
    ensure!(!into.ends_with("version-2"), "--into takes the dataDir, which is the directory above version-2");
    match fs::read_dir(dir).map(|mut entries| entries.next()) {
        Ok(None) => Ok(()),
        Ok(Some(_)) => bail!("{dir:?} is not empty, and restore never overwrites; choose a new directory"),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error).context(format!("cannot use {dir:?}")),
    }
}

/// A client that kept its session would keep its locks and caches too, and never learn that time went back.
fn close_sessions(tree: &mut Tree, zxid: Zxid) {
    for (session, _) in tree.sessions().collect::<Vec<_>>() {
        let header = TxnHeader { session, zxid, ..TxnHeader::default() };
        tree.apply(&Txn { header, change: Change::CloseSession { ephemerals: None }, digest: None }, &mut ());
    }
    tree.set_zxid(zxid);
}

/// The directory appears whole or not at all, and a rename cannot replace one that has files.
fn write(tree: &mut Tree, dir: &Path) -> Result<PathBuf> {
    let _spinner = progress::spinner("writing");
    let into = std::path::absolute(dir.parent().expect("it ends in version-2"))?;
    let made = into.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(&into)?;
    let draft = tempfile::Builder::new().prefix("ringkeeper.restoring-").tempdir_in(&into)?;
    let name = format!("snapshot.{:x}", tree.zxid().0);
    let file = File::options().write(true).create_new(true).mode(0o640).open(draft.path().join(&name))?;
    write_snapshot(tree.freeze(), FORMAT, &file)?;
    file.sync_all()?;
    File::open(&draft)?.sync_all()?;
    fs::rename(&draft, dir)?;
    for changed in into.ancestors().take(made + 1) {
        File::open(changed)?.sync_all()?;
    }
    Ok(dir.join(name))
}

impl fmt::Display for RestoreReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, restored_zxid, new_zxid, source_snapshot, replayed_txns, znodes, .. } = self;
        writeln!(
            f,
            "Restored {znodes} znodes as of {restored_zxid}, from {source_snapshot:?} and {replayed_txns} txns."
        )?;
        writeln!(
            f,
            "Left out {} sessions and their {} ephemeral znodes.",
            self.dropped_sessions, self.dropped_ephemerals
        )?;
        if let Some(zxid) = &self.fuzzy_until {
            writeln!(
                f,
                "Warning: the snapshot was taken during writes, and has parts of txns up to {zxid}; the logs would complete them."
            )?;
        }
        writeln!(f, "Wrote {file:?}; zxids go on from {new_zxid}.")?;
        write!(
            f,
            "This is a new history, which never mixes with the old one. Stop every member, and give each a copy of this\n\
             version-2, its own myid and an empty dataLogDir. To replace one member's disk, just start it empty instead."
        )
    }
}
