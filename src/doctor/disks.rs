//! The devices under the two directories.

use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use rustix::fs::{Access, Mode, OFlags, major, minor};
use rustix::io::Errno;
use storage::{Disk, Files, Settings};

use super::diagnosis::{Diagnosis, Severity};
use crate::disk::RealDisk;
use crate::host::kernel_files::KernelFiles;
use crate::terminal::progress;

const BLOCK: usize = 4096;
const FLUSHES: usize = 200;
const MAX_FLUSH_TIME: Duration = Duration::from_secs(2);
const SLOW_MEDIAN: Duration = Duration::from_millis(2);
const SLOW_WORST: Duration = Duration::from_millis(100);
const AMPLE_FREE_BYTES: u64 = 1 << 30;

struct FlushTimes {
    /// Whether the file system allowed O_DIRECT.
    is_direct: bool,
    /// Sorted, and never empty.
    times: Vec<Duration>,
}

/// The `version-2` directory or, if that does not exist yet, its nearest existing ancestor.
fn existing_dir(dir: &Path) -> PathBuf {
    dir.join("version-2")
        .ancestors()
        .find(|dir| dir.symlink_metadata().is_ok())
        .unwrap_or(Path::new("."))
        .to_owned()
}

fn device(dir: &Path) -> Option<String> {
    dir.metadata().ok().map(|file| format!("{}:{}", major(file.dev()), minor(file.dev())))
}

/// Partitions of one disk share its queue.
fn whole_disk(kernel: &KernelFiles<'_>, device: &str) -> String {
    let is_partition = kernel.read(&format!("sys/dev/block/{device}/partition")).is_some();
    kernel.read(&format!("sys/dev/block/{device}/../dev")).filter(|_| is_partition).unwrap_or(device.into())
}

fn file_system(kernel: &KernelFiles<'_>, device: &str) -> Option<String> {
    let mounts = kernel.read("proc/self/mountinfo")?;
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(device))?;
    mount.split_once(" - ")?.1.split(' ').next().map(String::from)
}

pub(super) fn check(settings: &Settings, kernel: &KernelFiles<'_>, diagnosis: &mut Diagnosis) {
    let snapshots = existing_dir(&settings.data_dir);
    let logs = existing_dir(&settings.log_dir);
    if let Some((of_snapshots, of_logs)) = device(&snapshots).zip(device(&logs)) {
        let disk = whole_disk(kernel, &of_logs);
        let is_apart = whole_disk(kernel, &of_snapshots) != disk;
        let fact = format!(
            "the log and the snapshots are on {}",
            if is_apart { "two devices" } else { "one device" }
        );
        diagnosis.advise_unless(
            "devices",
            is_apart,
            fact,
            "a snapshot then delays writes; put dataLogDir on a device of its own",
        );
        if kernel.read(&format!("sys/dev/block/{disk}/queue/rotational")).as_deref() == Some("1") {
            diagnosis.add(
                Severity::Advice,
                "devices",
                "the log's device says that it rotates; if it does, use an SSD",
            );
        }
    }
    for (key, dir) in [("dataDir", snapshots), ("dataLogDir", logs)] {
        let kind = device(&dir).and_then(|device| file_system(kernel, &device));
        if let Some(kind @ ("tmpfs" | "ramfs" | "overlay" | "nfs" | "nfs4")) = kind.as_deref() {
            diagnosis.add(
                Severity::Advice,
                "file system",
                format!("{key} is on {kind}; use a local disk that outlives the server"),
            );
        }
        if let Ok(free) = RealDisk.free_bytes(&dir) {
            diagnosis.advise_unless(
                "free space",
                free >= AMPLE_FREE_BYTES,
                format!("{key} has {} MiB", free >> 20),
                "make room",
            );
        }
    }
}

pub(super) fn check_writes(settings: &Settings, diagnosis: &mut Diagnosis) {
    for (key, dir) in [("dataDir", &settings.data_dir), ("dataLogDir", &settings.log_dir)] {
        let existing = existing_dir(dir);
        if let Err(error) = rustix::fs::access(existing.join("."), Access::WRITE_OK | Access::EXEC_OK)
            .and(rustix::fs::statvfs(existing.join(".")))
        {
            diagnosis.add(
                Severity::Problem,
                "directories",
                format!("this user cannot write to {existing:?}, for {key}: {error}"),
            );
        } else if !settings.datadir_autocreate && !dir.join("version-2").exists() {
            diagnosis.add(
                Severity::Problem,
                "directories",
                format!("{key} has no version-2, and datadir.autocreate is false; create it"),
            );
        }
    }
    check_files(settings, diagnosis);
    let _spinner = progress::spinner("timing flushes");
    match time_flushes(&existing_dir(&settings.log_dir)) {
        Err(error) => diagnosis.add(
            Severity::Unknown,
            "flush",
            format!("it cannot be timed without leaving a file: {error}"),
        ),
        Ok(FlushTimes { is_direct, times }) => {
            let fact = format!("the log's file system {} it", if is_direct { "has" } else { "lacks" });
            diagnosis.advise_unless(
                "O_DIRECT",
                is_direct,
                fact,
                "flushes go through the page cache; prefer ext4 or XFS",
            );
            let median = times[times.len() / 2];
            let worst = times[times.len() - 1];
            let fact = format!("{} took {median:.2?} at the median and {worst:.2?} at worst", times.len());
            let remedy =
                "every write waits for one; put dataLogDir on an idle SSD with power-loss protection";
            diagnosis.advise_unless("flush", median <= SLOW_MEDIAN && worst <= SLOW_WORST, fact, remedy);
        }
    }
}

/// A start writes to the newest log and to the progress record, which a run as root leaves closed to us.
fn check_files(settings: &Settings, diagnosis: &mut Diagnosis) {
    let [snapshots, logs] = [&settings.data_dir, &settings.log_dir].map(|dir| dir.join("version-2"));
    let progress = snapshots.join("ringkeeper.progress");
    let files = Files::in_dirs(Arc::new(RealDisk), settings.clone(), snapshots, logs);
    let newest_log = files.logs().ok().and_then(|mut logs| logs.pop()).map(|log| log.path);
    let is_closed = |path: &PathBuf| rustix::fs::access(path, Access::WRITE_OK) == Err(Errno::ACCESS);
    if let Some(path) = newest_log.into_iter().chain([progress]).find(is_closed) {
        let text = format!("this user cannot write to {path:?}; give the server's user all of version-2");
        diagnosis.add(Severity::Problem, "directories", text);
    }
}

/// Writes as the log does, over allocated blocks, to an unnamed temporary file.
fn time_flushes(dir: &Path) -> io::Result<FlushTimes> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::DSYNC | OFlags::CLOEXEC;
    let file = std::fs::File::from(rustix::fs::open(dir, flags, Mode::WUSR)?);
    let is_direct = rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).is_ok();
    let mut aligned = MmapMut::map_anon(BLOCK * FLUSHES)?;
    file.write_all_at(&aligned, 0)?;
    fastrand::fill(&mut aligned[..BLOCK]);
    let mut times = Vec::new();
    let start = Instant::now();
    while times.is_empty() || times.len() < FLUSHES && start.elapsed() < MAX_FLUSH_TIME {
        let before = Instant::now();
        file.write_all_at(&aligned[..BLOCK], (times.len() * BLOCK) as u64)?;
        times.push(before.elapsed());
    }
    times.sort();
    Ok(FlushTimes { is_direct, times })
}
