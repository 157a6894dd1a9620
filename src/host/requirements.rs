//! The resource limits that the server needs, checked before it starts.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Descriptors reserved for the log, snapshots and four-letter words. The log cannot wait for a free
/// one.
const BASE_DESCRIPTORS: u64 = 48;
const DESCRIPTORS_PER_SHARD: u64 = 12;
const DESCRIPTORS_PER_MEMBER: u64 = 4;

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
    Ok((descriptors - needed) as usize)
}

/// An error from starting the server, with the remedy if it is a shortage.
pub fn explain(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE) => format!("{error}. The limit on open files is too low; {RAISE_FILES}"),
        _ => error.to_string(),
    }
}

/// Raises the soft limit on locked memory to the hard one, and returns the limit.
pub fn raise_locked_memory() -> u64 {
    raise(Resource::Memlock)
}

/// Returns the limit now in force.
fn raise(resource: Resource) -> u64 {
    let Rlimit { current, maximum } = getrlimit(resource);
    let raised = setrlimit(resource, Rlimit { current: maximum, maximum });
    raised.map_or(current, |()| maximum).unwrap_or(u64::MAX)
}
