//! Options for the sockets of callers that may read slowly.

use std::os::fd::AsFd;

use socket2::SockRef;

const MAX_UNSENT_BYTES: u32 = 128 << 10;

/// The kernel would otherwise take megabytes, and report room only once a third of them had left. A
/// slow reader would then look stalled.
pub fn limit_unsent(socket: &impl AsFd) {
    // A socket that refuses this is broken, which its next use will show.
    let _ = SockRef::from(socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
}
