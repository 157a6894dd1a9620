//! Making a glommio executor that locks little memory, and explaining why one cannot be made.

use std::os::fd::RawFd;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io, ptr};

use anyhow::{anyhow, ensure};
use core_affinity::CoreId;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};

/// The least that glommio allows. It is for file I/O, of which shards do none.
const IO_MEMORY: usize = 64 << 10;
const MIN_RING_DEPTH: usize = 128;
/// Of all shards together. It gives the kernel's table of polls its largest size.
const MAX_RING_DEPTH: usize = 4096;
/// An entry and two completions, in each of glommio's three rings.
const LOCKED_BYTES_PER_DEPTH: u64 = 3 * (64 + 2 * 16);
/// The limit on locked memory is for all of a user's processes.
const LOCKED_SHARE: u64 = 12;
/// The one task of a shard yields by itself. If glommio's timer ever fired just before a round,
/// the executor would go to sleep with that round still to run.
const NO_PREEMPTION: Duration = Duration::from_secs(24 * 3600);
const IORING_UNREGISTER_BUFFERS: libc::c_uint = 1;

/// Held while an executor is made, so that the rings that appear meanwhile are its own.
static MAKING: Mutex<()> = Mutex::new(());

/// Each lively connection has a poll in a hash table whose size follows the ring's depth, and glommio
/// makes the kernel search a bucket of it in every round. So a shallow ring slows a crowded shard.
pub fn ring_depth(shards: usize, locked_limit: Option<u64>) -> usize {
    let affordable = locked_limit.unwrap_or(u64::MAX) / LOCKED_SHARE / LOCKED_BYTES_PER_DEPTH;
    let share = affordable.min(MAX_RING_DEPTH as u64) as usize / shards;
    1 << share.max(MIN_RING_DEPTH).ilog2()
}

pub fn make(core: Option<usize>, spin: Duration, depth: usize) -> anyhow::Result<LocalExecutor> {
    if let Some(id) = core {
        ensure!(
            core_affinity::set_for_current(CoreId { id }),
            "core {id} is not one that this process may use"
        );
    }
    let _making = MAKING.lock().expect("a panic ends the process");
    // glommio panics if its own first ring cannot be made.
    io_uring::IoUring::new(MIN_RING_DEPTH as u32).map_err(explain)?;
    // glommio spins only where it has placed the executor itself, for which it must read sysfs.
    let placement = core.filter(|_| !spin.is_zero()).map_or(Placement::Unbound, Placement::Fixed);
    let builder = LocalExecutorBuilder::new(placement)
        .io_memory(IO_MEMORY)
        .ring_depth(depth)
        .preempt_timer(NO_PREEMPTION)
        .spin_before_park(spin);
    let others = rings();
    let executor = builder.make().map_err(|error| explain(error.into()))?;
    rings().into_iter().filter(|ring| !others.contains(ring)).for_each(unregister_buffers);
    Ok(executor)
}

/// glommio does not say which rings are its own.
fn rings() -> Vec<RawFd> {
    let descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    descriptors
        .filter(|entry| {
            fs::read_link(entry.path()).is_ok_and(|link| link == Path::new("anon_inode:[io_uring]"))
        })
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// glommio registers its I/O memory with each of three rings. If that memory lies in a huge page, each
/// is charged the whole page: 6 MiB of the 8 MiB that a user's processes may usually lock together.
fn unregister_buffers(ring: RawFd) {
    // SAFETY: this call passes no memory, and only file I/O would name the buffers. It fails harmlessly
    // if glommio could not register them.
    unsafe {
        libc::syscall(libc::SYS_io_uring_register, ring, IORING_UNREGISTER_BUFFERS, ptr::null::<u8>(), 0)
    };
}

fn explain(error: io::Error) -> anyhow::Error {
    let advice = match error.raw_os_error() {
        Some(libc::EPERM | libc::ENOSYS | libc::EACCES) => {
            "io_uring is forbidden here: see the seccomp profile and the sysctl kernel.io_uring_disabled"
        }
        Some(libc::EMFILE | libc::ENFILE) => "file descriptors are short: raise `ulimit -n`",
        _ => "locked memory may be short: raise `ulimit -l`, or lower ringkeeper.shards",
    };
    anyhow!("{error}; {advice}")
}

#[cfg(test)]
mod tests {
    use super::ring_depth;

    #[test]
    fn rings_are_as_deep_as_locked_memory_allows() {
        assert_eq!(ring_depth(1, None), 4096);
        assert_eq!(ring_depth(3, Some(64 << 20)), 1024);
        assert_eq!(ring_depth(1, Some(8 << 20)), 2048);
        assert_eq!(ring_depth(1, Some(512 << 10)), 128);
        assert_eq!(ring_depth(64, None), 128);
    }
}
