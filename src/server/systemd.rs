//! Telling systemd how the server is, where it has asked to be told.

use std::thread;
use std::time::Duration;

use sd_notify::NotifyState;

use crate::runtime::client_io::admin_queries::Inspector;
use crate::runtime::sequencer;

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Whoever hears of the start may connect at once, so a standalone server must take sessions by then.
/// A member does not wait for a quorum, which would block whoever starts them one after another.
pub fn await_start(sequencer: &sequencer::Handle, shards: &Inspector, is_standalone: bool) {
    while sequencer.status().is_some_and(|status| is_standalone && status.mode.is_none()) {
        thread::sleep(POLL_INTERVAL);
    }
    // The shards are told at the end of the turn in which the mode changed. This answer comes later.
    sequencer.timings();
    shards.catch_up();
}

pub fn report_ready() {
    report(NotifyState::Ready);
}

pub fn report_stopping() {
    report(NotifyState::Stopping);
}

fn report(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach the service manager at NOTIFY_SOCKET: {error}");
    }
}
