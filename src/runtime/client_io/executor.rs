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
//! 3. An unbound executor leaves its thread on the cores that the thread has. (`executor/mod.rs`, `LocalExecutor::new`)
//! 4. If anything completes on the latency ring just before a task would run, the executor may sleep
//!    with the task still queued, until the next event. So the preemption timer is never due, and
//!    `accept.rs` wakes every shard at least twice a second. (`executor/mod.rs`, `run` and `run_task_queues`)
//! 5. Each turn of the reactor sets and cancels timeouts on two rings, which takes several system calls.
//!    (`sys/uring.rs`, `Reactor::wait`)
//!
//! In `glommio_sleep.rs`:
//!
//! 6. A wake from another thread waits in a queue until the reactor runs. (`task/raw.rs`, `do_wake`)
//! 7. The 32,768th reference to a task panics, and each queued wake is one. (`task/raw.rs`)
//! 8. A new `TcpStream` queues a poll of its descriptor, and does not check that the descriptor is a
//!    socket. (`net/stream.rs`, `init`)
//! 9. While a poll is pending, `poll_read` makes no system call and only stores the waker.
//!    (`net/stream.rs`, `poll_read`)
//! 10. Once the poll has ended, `poll_read` calls `recv`. After an error the stream holds nothing that
//!     needs dropping but its descriptor and a weak reference to the reactor. (`net/stream.rs`, `poll_read`)
//!
//! Elsewhere:
//!
//! 11. No executor starts if the limit on locked memory is under 512 KiB. `host/io_driver.rs` checks
//!     the limit first. (`sys/uring.rs`, `Reactor::new`)
//! 12. An executor calls `membarrier` before each sleep, which interrupts the process's other running
//!     threads. The seccomp profiles must allow the call. (`sys/uring.rs`, `Reactor::wait`)
//! 13. The build needs the two workarounds in `.cargo/config.toml`. (`../build.rs`)

use std::os::fd::RawFd;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io, ptr};

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};

use crate::host::io_driver;

/// The least that glommio allows. The memory is for file I/O, and shards do none.
const IO_MEMORY: usize = 64 << 10;
/// A shard has only a poll and glommio's own timers in its rings.
const RING_DEPTH: usize = 128;
/// A shard's one task yields by itself, and preemption could leave a round unrun (assumption 4).
const NO_PREEMPTION: Duration = Duration::from_secs(24 * 3600);
const IORING_UNREGISTER_BUFFERS: libc::c_uint = 1;

/// Held while an executor is made, so that the rings that appear meanwhile belong to that executor.
static CREATION_LOCK: Mutex<()> = Mutex::new(());

pub fn make() -> io::Result<LocalExecutor> {
    let _lock = CREATION_LOCK.lock().expect("a panic ends the process");
    // Fails with an error where glommio would panic (assumption 2).
    io_driver::check_locked_room()?;
    let builder = LocalExecutorBuilder::new(Placement::Unbound)
        .io_memory(IO_MEMORY)
        .ring_depth(RING_DEPTH)
        .preempt_timer(NO_PREEMPTION);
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
