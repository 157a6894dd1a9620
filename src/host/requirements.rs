//! What the server needs of the kernel, checked first, since the executors panic without it.

use std::time::{Duration, Instant};
use std::{io, thread};

use io_uring::IoUring;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// glommio refuses to start with less.
const MIN_LOCKED_BYTES: u64 = 512 << 10;
/// Descriptors reserved for the log, snapshots and four-letter words. The log cannot wait for a free
/// one.
const BASE_DESCRIPTORS: u64 = 48;
const DESCRIPTORS_PER_SHARD: u64 = 12;
const DESCRIPTORS_PER_MEMBER: u64 = 4;
/// A killed server's rings go on counting as locked memory for a moment.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

const RAISE_LOCKED: &str = "raise it with `ulimit -l`, systemd's LimitMEMLOCK= or Docker's --ulimit memlock=";
const RAISE_FILES: &str = "raise it with `ulimit -n`, systemd's LimitNOFILE= or Docker's --ulimit nofile=";

/// Raises the soft limits to the hard ones. Returns how many clients there are descriptors for,
/// or else what is short and what to do.
pub fn prepare(shards: usize, members: usize) -> Result<usize, String> {
    let descriptors = raise(Resource::Nofile);
    let needed =
        BASE_DESCRIPTORS + DESCRIPTORS_PER_SHARD * shards as u64 + DESCRIPTORS_PER_MEMBER * members as u64;
    if descriptors <= needed {
        return Err(format!(
            "the limit on open files is {descriptors}; {shards} shard(s) need {needed}, and one more for each client; {RAISE_FILES}"
        ));
    }
    let locked = raise(Resource::Memlock);
    if locked < MIN_LOCKED_BYTES {
        return Err(format!(
            "the limit on locked memory is {} KiB, and io_uring needs {} KiB or more; {RAISE_LOCKED}",
            locked >> 10,
            MIN_LOCKED_BYTES >> 10
        ));
    }
    probe_ring().map_err(|error| match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => format!(
            "io_uring is not available: {error}. It needs Linux 5.11 or later, the sysctl kernel.io_uring_disabled=0 and, in a container, a seccomp profile that allows io_uring_setup, io_uring_enter and io_uring_register"
        ),
        _ => format!("cannot set up io_uring: {}", explain(&error)),
    })?;
    Ok((descriptors - needed) as usize)
}

/// An error from starting a thread or a ring, with the remedy if it is a shortage.
pub fn explain(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ENOMEM) => format!(
            "{error}. Rings count as locked memory, whose limit all of this user's processes share; use fewer shards, or {RAISE_LOCKED}"
        ),
        Some(libc::EMFILE) => format!("{error}. The limit on open files is too low; {RAISE_FILES}"),
        _ => error.to_string(),
    }
}

fn probe_ring() -> io::Result<()> {
    let deadline = Instant::now() + PROBE_TIMEOUT;
    loop {
        match IoUring::new(2) {
            Ok(ring) => return ring.submitter().register_probe(&mut io_uring::Probe::new()),
            Err(error) if error.raw_os_error() == Some(libc::ENOMEM) && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(10));
            }
            Err(error) => return Err(error),
        }
    }
}

/// Returns the limit now in force.
fn raise(resource: Resource) -> u64 {
    let Rlimit { current, maximum } = getrlimit(resource);
    let raised = setrlimit(resource, Rlimit { current: maximum, maximum });
    raised.map_or(current, |()| maximum).unwrap_or(u64::MAX)
}
