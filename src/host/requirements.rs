//! The resource limits that the server needs, checked before it starts.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub const RAISE_FILES: &str =
    "raise it with `ulimit -n`, systemd's LimitNOFILE= or Docker's --ulimit nofile=";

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
pub(super) fn raise(resource: Resource) -> u64 {
    let Rlimit { current, maximum } = getrlimit(resource);
    let raised = setrlimit(resource, Rlimit { current: maximum, maximum });
    raised.map_or(current, |()| maximum).unwrap_or(u64::MAX)
}
