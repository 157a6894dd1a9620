//! The `snapshot` command. It sends a file, so that a slow caller keeps no old tree alive.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use hyper::StatusCode;
use proto::Zxid;
use proto::write::{ANY_VERSION, Write};
use state::tree::TreeView;

use super::reply::{CommandError, HttpBody, HttpReply, LongBody, command_reply};
use super::request::HttpRequest;
use crate::admin::answers::BLOCK_BYTES;
use crate::admin::history;
use crate::admin::monitor::Monitor;
use crate::client::ZkRequest;
use crate::host::clock;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const STOPPED: &str = "this server has stopped serving";
const WRITE_TIMEOUT: Duration = Duration::from_secs(3600);

pub(super) fn take<'a>(monitor: &Monitor, request: &HttpRequest) -> Result<HttpReply<'a>, CommandError> {
    // The limits apply only to the admin port. A caller of the control socket can read the files
    // anyway.
    let gap = if request.is_from_owner() { Some(Duration::ZERO) } else { monitor.settings.http.snapshot_gap };
    let Some(gap) = gap else {
        let reason =
            "admin.snapshot.enabled is false; run `ringkeeper backup --config` on the server's machine";
        return Err(CommandError::new(StatusCode::SERVICE_UNAVAILABLE, reason.into()));
    };
    let limiter = &monitor.snapshots;
    let permit =
        limiter.began.try_lock().ok().filter(|began| began.is_none_or(|began| began.elapsed() >= gap));
    let Some(mut began) = permit else {
        limiter.rate_limited.fetch_add(1, Relaxed);
        let reason = "another snapshot is under way, or has only just been taken";
        return Err(CommandError::new(StatusCode::TOO_MANY_REQUESTS, reason.into()));
    };
    // A continuous backup picks a snapshot by its time, so none of its txns may be later, by the leader's clock.
    let is_dated = request.argument("dated").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if is_dated {
        commit_empty_txn(monitor, request)?;
    }
    *began = Some(Instant::now());
    let is_kept = request.argument("keep").is_none_or(|value| value.eq_ignore_ascii_case("true"));
    let view = if is_kept { None } else { monitor.shards.view() };
    let taken_at = clock::wall_ms();
    let written = if is_kept { write(monitor) } else { write_unnamed(monitor, view, request) };
    let (zxid, file, size, time) = written
        .and_then(|(zxid, file, size)| {
            let time = if is_dated { history::time_of(monitor, zxid)?.max(taken_at) } else { taken_at };
            Ok((zxid, file, size, time))
        })
        .map_err(|error| {
            limiter.errors.fetch_add(1, Relaxed);
            tracing::warn!("the snapshot that {} asked for failed: {error:#}", request.peer);
            CommandError::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
        })?;
    let reply = if request.argument("streaming").is_none_or(|value| value.eq_ignore_ascii_case("true")) {
        HttpReply::with_body("application/octet-stream", HttpBody::Long(download(file, size)))
    } else {
        command_reply("snapshot", Ok(Vec::new()))
    };
    let reply = history::name_of(monitor)
        .iter()
        .fold(reply, |reply, it| reply.with_header("history", &it.to_string()));
    Ok(reply
        .with_header("last_zxid", &zxid.to_string())
        .with_header("snapshot_size", &size.to_string())
        .with_header("snapshot_time_ms", &time.to_string()))
}

/// Afterwards this member has caught up with the leader, and its own logs have its last txn, even if it
/// got the earlier ones in a snapshot. The session alone would not do, since it may be a local one.
fn commit_empty_txn(monitor: &Monitor, request: &HttpRequest) -> Result<(), CommandError> {
    let mut session = monitor.operator_session(request)?;
    let check = Write::Multi(vec![Write::Check { path: "/".into(), version: ANY_VERSION }]);
    session.call(&ZkRequest::Write(check), |_| Ok(())).and(session.close()).map_err(|error| {
        CommandError::new(StatusCode::SERVICE_UNAVAILABLE, format!("cannot reach the leader: {error}"))
    })
}

pub(super) fn download(file: File, len: u64) -> LongBody {
    let read = move |offset: u64| {
        let mut chunk = vec![0; BLOCK_BYTES.min((len - offset) as usize)];
        file.read_exact_at(&mut chunk, offset).map(|()| chunk.into())
    };
    LongBody { len, chunks: Box::new((0..len).step_by(BLOCK_BYTES).map(read)), holds_descriptor: true }
}

/// For a backup. A snapshot among the server's own would push an older one out of autopurge's count.
fn write_unnamed(
    monitor: &Monitor,
    view: Option<TreeView>,
    request: &HttpRequest,
) -> anyhow::Result<(Zxid, File, u64)> {
    let view = view.context(STOPPED)?;
    let (zxid, dir) = (view.zxid(), &monitor.settings.data_dir);
    let file = tempfile::tempfile_in(dir).with_context(|| format!("cannot write to {dir:?}"))?;
    let space = rustix::fs::fstatvfs(&file)?;
    // The log may need the rest.
    let room = space.f_bavail.saturating_mul(space.f_frsize) / 2;
    ensure!(view.approximate_snapshot_bytes() < room, "{dir:?} has too little free space for it");
    let mut format = monitor.settings.snapshot_format;
    if request.argument("compress").is_some_and(|value| value.eq_ignore_ascii_case("false")) {
        format.compression = storage::Compression::None;
    }
    storage::write_snapshot(view, format, &file)?;
    let size = file.metadata()?.len();
    Ok((zxid, file, size))
}

/// Waits for a new snapshot that holds all that clients can see now.
fn write(monitor: &Monitor) -> anyhow::Result<(Zxid, File, u64)> {
    let wanted = monitor.shards.view().context(STOPPED)?.zxid();
    let before = monitor.sequencer.request_snapshot().context(STOPPED)?;
    let deadline = Instant::now() + WRITE_TIMEOUT;
    while Instant::now() < deadline {
        thread::sleep(POLL_INTERVAL);
        let stats = monitor.sequencer.storage_stats().context(STOPPED)?;
        let is_new = stats.snapshots_written > before.snapshots_written;
        if let Some(snapshot) = stats.last_snapshot.filter(|snapshot| is_new && snapshot.zxid >= wanted) {
            let file =
                File::open(&snapshot.path).with_context(|| format!("cannot open {:?}", snapshot.path))?;
            let size = file.metadata()?.len();
            return Ok((snapshot.zxid, file, size));
        }
        ensure!(
            stats.snapshots_abandoned == before.snapshots_abandoned,
            "it was abandoned; is the disk full?"
        );
        monitor.sequencer.status().and_then(|status| status.mode).context(STOPPED)?;
    }
    bail!("it was not written within {} s", WRITE_TIMEOUT.as_secs())
}
