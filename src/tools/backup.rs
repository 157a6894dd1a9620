//! Fetching a snapshot from a running server, and proving that it loads.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::{fmt, fs, io};

use anyhow::{Context, Result, ensure};
use proto::Zxid;
use storage::{Compression, Disk, load_snapshot};

use super::admin_client::http::AdminClient;
use super::archive::{LoadedTree, TREE_OPTIONS};
use crate::disk::RealDisk;
use crate::terminal::{progress, text};

#[derive(serde::Serialize)]
pub struct BackupReport {
    file: String,
    #[serde(serialize_with = "text::shown")]
    zxid: Zxid,
    bytes: u64,
    znodes: usize,
    /// `None` if there is no digest to compare.
    pub digest_matches: Option<bool>,
    fuzzy_until: Option<String>,
    /// The directory already had a snapshot with the same zxid and digest.
    unchanged: bool,
}

pub fn backup(admin: &AdminClient, dir: &Path) -> Result<BackupReport> {
    let unusable = || format!("cannot write to {dir:?}");
    fs::create_dir_all(dir).with_context(unusable)?;
    let mut draft =
        tempfile::Builder::new().prefix("ringkeeper.backup-").tempfile_in(dir).with_context(unusable)?;
    let (zxid, bytes) = download(admin, draft.as_file_mut())?;
    let _spinner = progress::spinner("checking");
    let content = RealDisk.read(draft.path())?;
    // The server sends its file as it is, and only a name's ending tells readers of compression.
    let path = dir.join(format!("snapshot.{:x}{}", zxid.0, Compression::of_content(&content).suffix()));
    let snapshot = load_snapshot(&path, &content, zxid, TREE_OPTIONS).context("the download was not kept")?;
    let has_digest = snapshot.digest.is_some();
    let LoadedTree { tree, digest_mismatches, fuzzy_until, .. } = LoadedTree::of_snapshot(snapshot, &path)?;
    let digest = tree.digest();
    let znodes = tree.descendant_count("/") + 1;
    drop(tree);
    let unchanged = match draft.persist_noclobber(&path) {
        Ok(_) => false,
        Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => {
            let earlier = load_snapshot(&path, &RealDisk.read(&path)?, zxid, TREE_OPTIONS);
            let is_same = earlier.is_ok_and(|earlier| earlier.tree.digest() == digest);
            ensure!(is_same, "{path:?} exists with other content, and is left as it is");
            true
        }
        Err(refusal) => return Err(refusal.error).with_context(unusable),
    };
    RealDisk.sync_dir(dir).with_context(unusable)?;
    Ok(BackupReport {
        file: path.display().to_string(),
        zxid,
        bytes,
        znodes,
        digest_matches: (has_digest && fuzzy_until.is_none()).then_some(digest_mismatches == 0),
        fuzzy_until: fuzzy_until.map(|zxid| zxid.to_string()),
        unchanged,
    })
}

fn download(admin: &AdminClient, file: &mut File) -> Result<(Zxid, u64)> {
    let waiting = progress::spinner("waiting for the snapshot");
    let response = admin.download("snapshot?keep=false")?;
    drop(waiting);
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
    let zxid = header("last_zxid").and_then(|zxid| text::parse_zxid(zxid).ok());
    let zxid = zxid.context("the answer has no last_zxid header")?;
    let promised: Option<u64> = header("snapshot_size").and_then(|size| size.parse().ok());
    let bar = promised
        .map_or_else(|| progress::spinner("downloading"), |size| progress::bytes("downloading", size));
    let bytes = io::copy(&mut bar.wrap_read(response.into_body().into_reader()), file)
        .context("the download failed")?;
    ensure!(
        promised.is_none_or(|size| size == bytes),
        "the download has {bytes} bytes, not the size that was promised"
    );
    file.sync_all()?;
    Ok((zxid, bytes))
}

impl fmt::Display for BackupReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, zxid, bytes, znodes, .. } = self;
        let verb = if self.unchanged { "Already had" } else { "Saved" };
        write!(f, "{verb} {file:?}: {znodes} znodes as of {zxid}, {bytes} bytes. ")?;
        match (self.digest_matches, &self.fuzzy_until) {
            (Some(true), _) => write!(f, "Its checksums and digest match."),
            (Some(false), _) => {
                write!(f, "Its checksums match.\nWarning: its digest does not; back up another member too.")
            }
            (None, Some(later)) => write!(
                f,
                "Its checksums match.\nWarning: it was taken during writes, and has parts of txns up to {later}; keep the logs too."
            ),
            (None, None) => write!(f, "Its checksums match; it has no digest."),
        }
    }
}
