//! Heartbeats, and when the lack of them counts.

use proto::Zxid;
use proto::time::{Millis, Moment};

use crate::peer_state::PeerState;

const HEARTBEAT_GAP: Millis = Millis(100);
/// With the confirmation and an election, writes go on within half a second.
const LEADER_TIMEOUT_MIN: Millis = Millis(320);
/// Time to read what has arrived while this process stood still.
const CONFIRMATION: Millis = Millis(40);

/// Between PINGs to a ZooKeeper.
pub(crate) fn ping_gap(peer: &PeerState) -> Millis {
    Millis((peer.server.tick.0 / 2).min(peer.settings.silence_max().0 / 4).max(1))
}

/// Between PINGs to a ringkeeper.
pub(crate) fn heartbeat_gap(peer: &PeerState) -> Millis {
    ping_gap(peer).min(HEARTBEAT_GAP)
}

/// Numbers a PING. It travels in the packet's zxid field, which ZooKeeper's learners echo.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nonce(i64);

impl Nonce {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn from_field(field: Zxid) -> Self {
        Self(field.0)
    }

    pub fn to_field(self) -> Zxid {
        Zxid(self.0)
    }
}

struct SentPing {
    nonce: Nonce,
    sent_at: Moment,
}

/// Follows the longest recent time from a PING to its echo, queues included.
#[derive(Default)]
pub(crate) struct RoundTrip {
    peak: Millis,
    timed: Option<SentPing>,
}

impl RoundTrip {
    pub fn on_ping(&mut self, nonce: Nonce, now: Moment) {
        self.timed.get_or_insert(SentPing { nonce, sent_at: now });
    }

    pub fn on_echo(&mut self, nonce: Nonce, now: Moment) {
        if let Some(ping) = self.timed.take_if(|ping| nonce >= ping.nonce) {
            self.peak = (now - ping.sent_at).max(Millis(self.peak.0 * 15 / 16));
        }
    }

    /// A lost packet is sent again a round trip later, and takes another to be confirmed.
    pub fn leader_timeout(&self) -> Millis {
        LEADER_TIMEOUT_MIN + self.peak + self.peak
    }
}

/// A deadline that counts as missed only if it still is a moment after that was noticed.
#[derive(Clone, Copy, Default)]
pub(crate) struct ConfirmedDeadline {
    noticed_at: Option<Moment>,
}

impl ConfirmedDeadline {
    /// Gives the time at which the miss was noticed, once it is confirmed.
    pub fn check(&mut self, now: Moment, due: Moment) -> Option<Moment> {
        self.noticed_at = (now >= due).then(|| self.noticed_at.filter(|&at| at >= due).unwrap_or(now));
        self.noticed_at.filter(|&at| now >= at + CONFIRMATION)
    }

    /// When a check may next give something new.
    pub fn next_check(&self, now: Moment, due: Moment) -> Moment {
        let confirmed_at = self.noticed_at.filter(|&at| at >= due).map(|at| at + CONFIRMATION);
        confirmed_at.map_or(due.max(now + Millis(1)), |at| if at > now { at } else { Moment::NEVER })
    }
}
