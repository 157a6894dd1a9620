//! Readiness notifications for systemd, sent if NOTIFY_SOCKET is set.

use std::thread;
use std::time::Duration;

use proto::ServerId;
use proto::membership::Membership;
use sd_notify::NotifyState;

use crate::runtime::client_io::Inspector;
use crate::runtime::sequencer_io;

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Clients may connect as soon as the start is reported, so a standalone server must accept sessions by
/// then. A member does not wait for a quorum: that would block a script which starts the members one by
/// one.
pub fn await_start(sequencer: &sequencer_io::Handle, shards: &Inspector, is_standalone: bool) {
    while sequencer.status().is_some_and(|status| is_standalone && status.mode.is_none()) {
        thread::sleep(POLL_INTERVAL);
    }
    // The sequencer tells the shards of a new mode at the end of that turn. It answers this query in a
    // later turn.
    sequencer.timings();
    shards.catch_up();
}

pub fn report_ready() {
    report(NotifyState::Ready);
}

/// systemd cannot be told that a running service is no longer ready, so `systemctl status` gets a text.
pub fn report_membership(id: ServerId, membership: &Membership) {
    let role = match membership.member(id) {
        Some(own) if own.is_voter() => "a voter",
        Some(_) => "an observer",
        None => "not a member: it was removed, or is yet to be added",
    };
    report(NotifyState::Status(&format!("server {id} is {role}")));
}

pub fn report_stopping() {
    report(NotifyState::Stopping);
}

fn report(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach the service manager at NOTIFY_SOCKET: {error}");
    }
}
