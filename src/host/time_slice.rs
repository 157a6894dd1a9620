//! Asking the kernel to run a thread sooner and for less at a time, with the same share of its core.
//!
//! The sequencer or a shard can then often preempt another program's long computation when it wakes.
//! Otherwise it waits for the next scheduler tick, up to 4 ms.

use std::{io, mem};

const SLICE_NANOS: u64 = 300_000;

/// Shortens the calling thread's time slice, unless the operator has set another scheduling policy.
/// Linux before 6.12 ignores the request.
pub fn shorten() {
    if let Err(error) = try_to_shorten() {
        tracing::debug!("a thread keeps the usual time slice: {error}");
    }
}

fn try_to_shorten() -> io::Result<()> {
    let wanted = libc::sched_attr { sched_runtime: SLICE_NANOS, ..attributes()? };
    if wanted.sched_policy != libc::SCHED_OTHER as u32 {
        return Ok(());
    }
    // SAFETY: the kernel only reads the struct, whose size it has filled in itself.
    checked(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const wanted, 0) })
}

fn attributes() -> io::Result<libc::sched_attr> {
    // SAFETY: the struct holds only integers, and the kernel writes no more than the size it is given.
    unsafe {
        let mut attributes: libc::sched_attr = mem::zeroed();
        checked(libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0))?;
        Ok(attributes)
    }
}

fn checked(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slice_changes_and_the_priority_does_not() {
        let in_a_thread = || {
            rustix::process::nice(1).unwrap();
            let before = attributes().unwrap();
            shorten();
            (before, attributes().unwrap())
        };
        let (before, after) = std::thread::spawn(in_a_thread).join().unwrap();
        let has_slices = before.sched_runtime > 0;
        assert_eq!(after.sched_runtime, if has_slices { SLICE_NANOS } else { 0 });
        assert_eq!((after.sched_policy, after.sched_nice), (before.sched_policy, before.sched_nice));
    }
}
