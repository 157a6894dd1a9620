//! Makes a shard's glommio executor, which locks little memory.
//!
//! # What this folder assumes of glommio
//!
//! glommio documents little of this, so Cargo.toml pins version 0.9.0. Before changing the version,
//! check each point against the place in glommio's `src/` that is named in brackets.
//!
//! In this file:
//!
//! 1. An executor opens three rings while it is made, and registers its I/O memory, 64 KiB or more,
//!    with each. Only file I/O uses the registered memory. (`sys/uring.rs`, `Reactor::new`)
//! 2. The first executor panics if no ring can be made. (`sys/uring.rs`, `check_supported_operations`)
//! 3. An executor spins before it sleeps only if glommio has bound it to a core.
//!    (`executor/mod.rs`, `LocalExecutor::new`)
//! 4. If anything completes on the latency ring just before a task would run, the executor may sleep
//!    with the task still queued, until the next event. So the preemption timer is never due, and
//!    `accept.rs` wakes every shard at least twice a second. (`executor/mod.rs`, `run` and `run_task_queues`)
//! 5. Each turn of the reactor cancels a timeout on the main ring, for which the kernel searches the
//!    ring's pending polls. `idle_poller.rs` exists for this reason. (`sys/uring.rs`, `Reactor::wait`)
//!
//! In `glommio_reactor.rs`:
//!
//! 6. A task that wakes itself usually runs again before the reactor does.
//!    (`executor/mod.rs`, `run_one_task_queue`)
//! 7. Only the reactor fires timers, and their deadlines are not rounded. So a pending timer of 500 ns
//!    yields to the reactor. A timer that is due at its first poll is ready at once.
//!    (`reactor.rs`, `process_timers`; `timer/timer_impl.rs`, `Timer::poll`)
//! 8. Only the reactor delivers a wake from another thread. (`task/raw.rs`, `do_wake`)
//!
//! In `socket.rs` and `idle_poller.rs`:
//!
//! 9. A new `TcpStream` queues a poll of its descriptor, and does not check that the descriptor is a
//!    socket. (`net/stream.rs`, `init`)
//! 10. While a poll is pending, `poll_read` makes no system call and only stores the waker. Only the
//!     reactor ends a poll, and it calls the waker on the executor's thread.
//!     (`net/stream.rs`, `poll_read`)
//! 11. Once the poll has ended, `poll_read` calls `recv`. After a short read it queues a new poll,
//!     without a waker. After an error the stream holds nothing that needs dropping but its descriptor
//!     and a weak reference to the reactor. (`net/stream.rs`, `poll_read`)
//! 12. `poll_write` calls `send`, and queues a poll if the socket is full. Neither direction has a
//!     buffer, so our own `recv` and `send` can be mixed with glommio's. (`net/stream.rs`)
//! 13. The 32,768th reference to a task panics, and each clone of its waker is one. (`task/raw.rs`)
//!
//! Elsewhere:
//!
//! 14. No executor starts if the limit on locked memory is under 512 KiB. `host/io_driver.rs` checks
//!     the limit first. (`sys/uring.rs`, `Reactor::new`)
//! 15. An executor calls `membarrier` before each sleep, which interrupts the process's other running
//!     threads. The seccomp profiles must allow the call. (`sys/uring.rs`, `Reactor::wait`)
//! 16. The build needs the two workarounds in `.cargo/config.toml`. (`../build.rs`)

use std::os::fd::RawFd;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io, ptr};

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};

use crate::host::io_driver;

/// The least that glommio allows. The memory is for file I/O, and shards do none.
const IO_MEMORY: usize = 64 << 10;
const MIN_RING_DEPTH: usize = 128;
/// For all shards together. A deeper ring does not enlarge the kernel's table of polls.
const MAX_RING_DEPTH: usize = 4096;
/// An entry and two completions, in each of glommio's three rings.
const LOCKED_BYTES_PER_DEPTH: u64 = 3 * (64 + 2 * 16);
/// The rings take at most a twelfth of the limit on locked memory, which a user's processes share.
const LOCKED_LIMIT_DIVISOR: u64 = 12;
/// A shard's one task yields by itself, and preemption could leave a round unrun (assumption 4).
const NO_PREEMPTION: Duration = Duration::from_secs(24 * 3600);
const IORING_UNREGISTER_BUFFERS: libc::c_uint = 1;

/// Held while an executor is made, so that the rings that appear meanwhile belong to that executor.
static CREATION_LOCK: Mutex<()> = Mutex::new(());

/// Each hot socket has a poll in a hash table whose size follows the ring's depth. The kernel searches
/// one bucket in every round (assumption 5), so a shallow ring slows a shard with many hot sockets.
pub fn ring_depth(shards: usize, locked_limit: Option<u64>) -> usize {
    let affordable = locked_limit.unwrap_or(u64::MAX) / LOCKED_LIMIT_DIVISOR / LOCKED_BYTES_PER_DEPTH;
    let share = affordable.min(MAX_RING_DEPTH as u64) as usize / shards;
    1 << share.max(MIN_RING_DEPTH).ilog2()
}

/// `core` is the one to which the caller has pinned this thread.
pub fn make(core: Option<usize>, spin: Duration, depth: usize) -> io::Result<LocalExecutor> {
    let _lock = CREATION_LOCK.lock().expect("a panic ends the process");
    // Fails with an error where glommio would panic (assumption 2).
    io_driver::check_locked_room()?;
    // A fixed placement makes glommio read sysfs, so ask for one only to spin (assumption 3).
    let placement = core.filter(|_| !spin.is_zero()).map_or(Placement::Unbound, Placement::Fixed);
    let builder = LocalExecutorBuilder::new(placement)
        .io_memory(IO_MEMORY)
        .ring_depth(depth)
        .preempt_timer(NO_PREEMPTION)
        .spin_before_park(spin);
    let earlier_rings = open_rings();
    let executor = builder.make()?;
    open_rings().into_iter().filter(|ring| !earlier_rings.contains(ring)).for_each(unregister_buffers);
    Ok(executor)
}

/// All of the process's rings. glommio does not expose the descriptors of an executor's rings.
fn open_rings() -> Vec<RawFd> {
    let descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    descriptors
        .filter(|entry| {
            fs::read_link(entry.path()).is_ok_and(|link| link == Path::new("anon_inode:[io_uring]"))
        })
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// glommio registers its I/O memory with each of three rings. If the memory lies in a huge page, each
/// ring is charged the whole page: 6 MiB of the 8 MiB that a user's processes may usually lock together.
fn unregister_buffers(ring: RawFd) {
    // SAFETY: this call passes no memory, and only file I/O would use the buffers. The call fails
    // harmlessly if glommio could not register them.
    unsafe {
        libc::syscall(libc::SYS_io_uring_register, ring, IORING_UNREGISTER_BUFFERS, ptr::null::<u8>(), 0)
    };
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
