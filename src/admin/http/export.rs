//! The `export` and `deletions` commands, which serve `ringkeeper export` and `ringkeeper undelete`.
//!
//! The history is read by a child process. Loading a second tree may fail, or take much memory, and the
//! server must outlive that.

use std::fs;
use std::fs::File;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
use hyper::StatusCode;
use state::tree::{TreeView, path};

use super::json::fields;
use super::reply::{CommandError, CommandResult, HttpBody, HttpReply};
use super::request::HttpRequest;
use super::snapshot;
use crate::admin::monitor::Monitor;
use crate::admin::text::{NOT_SERVING, one_line};
use crate::export_file;
use crate::export_file::{ExportHeader, SubtreeParents};
use crate::host::memory;
use crate::terminal::text;

/// What a znode takes in memory beyond its bytes in a snapshot.
const BYTES_PER_ZNODE: u64 = 100;
const CHILD_NICENESS: i32 = 10;

/// Held while a file is made, or the history is read.
static BUSY: Mutex<()> = Mutex::new(());

pub(super) fn export<'a>(monitor: &'a Monitor, request: &HttpRequest) -> Result<HttpReply<'a>, CommandError> {
    let (file, len, warnings) = alone(monitor, request, |root, view| {
        let dir = &monitor.settings.data_dir;
        let mut file = tempfile::tempfile_in(dir).with_context(|| format!("cannot write to {dir:?}"))?;
        let space = rustix::fs::fstatvfs(&file)?;
        // The log may need the rest.
        let room = space.f_bavail.saturating_mul(space.f_frsize) / 2;
        let bytes: usize = view.subtree(root).map(|node| node.path().len() + node.data_len()).sum();
        ensure!(2 * (bytes as u64) < room, "{dir:?} has too little free space for it; ask another member");
        let warnings = match request.argument("as_of") {
            Some(as_of) => write_past(monitor, view, root, &as_of, &file)?,
            None => {
                ensure!(view.get(root).is_some(), "there is no znode {root}");
                let header = ExportHeader::new(root, Some(view.zxid()));
                export_file::write_tree(&view, &header, SubtreeParents::LeftOut, |_| 0, &mut file)?;
                String::new()
            }
        };
        tracing::info!("exported {root:?}, as {} asked", request.peer);
        let len = file.metadata()?.len();
        Ok((file, len, warnings))
    })?;
    let body = HttpBody::Long(snapshot::download(file, len));
    Ok(HttpReply::with_body("application/octet-stream", body).with_header("warnings", &warnings))
}

pub(super) fn deletions<'a>(monitor: &'a Monitor, request: &HttpRequest) -> CommandResult<'a> {
    alone(monitor, request, |root, view| {
        drop(view);
        let (listed, _) = read_history(monitor, &["undelete", root, "--json"], Stdio::piped())?;
        Ok(fields(serde_json::from_slice(&listed)?))
    })
}

fn alone<T>(
    monitor: &Monitor,
    request: &HttpRequest,
    work: impl FnOnce(&str, TreeView) -> Result<T>,
) -> Result<T, CommandError> {
    let root = request.argument("path").filter(|root| path::is_valid(root));
    let root =
        root.ok_or_else(|| CommandError::new(StatusCode::BAD_REQUEST, "path= must name a znode".into()))?;
    let view = monitor.sequencer.status().and_then(|status| status.mode).and_then(|_| monitor.shards.view());
    let view = view.ok_or_else(|| CommandError::new(StatusCode::SERVICE_UNAVAILABLE, NOT_SERVING.into()))?;
    let _alone = BUSY.try_lock().map_err(|_| {
        CommandError::new(
            StatusCode::CONFLICT,
            "another export is being made here; try again, or ask another member".into(),
        )
    })?;
    work(&root, view)
        .map_err(|error| CommandError::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")))
}

/// Gives the warnings.
fn write_past(monitor: &Monitor, view: TreeView, root: &str, as_of: &str, file: &File) -> Result<String> {
    // The log may hold txns that are not committed.
    let last = view.zxid();
    ensure!(!text::parse_zxid(as_of).is_ok_and(|zxid| zxid > last), "{as_of} is after the last txn, {last}");
    let tree_bytes = view.approximate_snapshot_bytes() + view.node_count() as u64 * BYTES_PER_ZNODE;
    drop(view);
    ensure!(
        2 * tree_bytes < memory::usable_bytes(),
        "this server has too little memory for a second tree of {} MiB; on another machine, give --from a backup or a copy of its files",
        tree_bytes >> 20
    );
    let arguments = ["export", root, "--for-server", &format!("--as-of={as_of}")];
    read_history(monitor, &arguments, file.try_clone()?.into()).map(|(_, warnings)| warnings)
}

/// Runs one of our commands on this server's files. Gives its output and its warnings.
fn read_history(monitor: &Monitor, arguments: &[&str], output: Stdio) -> Result<(Vec<u8>, String)> {
    // This path leads to our own program even after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.args(arguments).env_clear().stdin(Stdio::null()).stdout(output).stderr(Stdio::piped());
    command.arg("--from").arg(std::path::absolute(&monitor.settings.data_dir)?);
    command.arg("--log-dir").arg(std::path::absolute(&monitor.settings.log_dir)?);
    let child = command.spawn().context("cannot start a process to read the history; use --from")?;
    // If memory runs out, the kernel is to end the child and not the server.
    _ = fs::write(format!("/proc/{}/oom_score_adj", child.id()), "1000");
    _ = rustix::process::setpriority_process(Some(rustix::process::Pid::from_child(&child)), CHILD_NICENESS);
    let ended = child.wait_with_output()?;
    let said = String::from_utf8_lossy(&ended.stderr);
    if ended.status.success() {
        return Ok((
            ended.stdout,
            one_line(&Vec::from_iter(said.lines().take(10).map(str::trim)).join("; ")),
        ));
    }
    Err(match said.lines().find_map(|line| line.strip_prefix("error: ")) {
        Some(cause) => anyhow!("{cause}"),
        None => anyhow!("the process that read the history ended with {}; was memory short?", ended.status),
    })
}
