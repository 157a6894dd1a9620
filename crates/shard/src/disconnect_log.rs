//! The log of sessions, closed connections and refused writes, which clients cannot flood.

use std::fmt::Display;
use std::net::SocketAddr;

use measure::LogThrottle;
use proto::SessionId;
use proto::time::{Millis, Moment};

use crate::rules::Subject;

const CLOSES_PER_WINDOW: u32 = 20;
const SESSION_LINES_PER_WINDOW: u32 = 500;
const WINDOW: Millis = Millis(1000);

pub struct DisconnectLog {
    closes: LogThrottle,
    refusals: LogThrottle,
    sessions: LogThrottle,
    slowings: LogThrottle,
    excesses: LogThrottle,
}

impl Default for DisconnectLog {
    fn default() -> Self {
        Self {
            closes: LogThrottle::new(CLOSES_PER_WINDOW, WINDOW),
            refusals: LogThrottle::new(1, WINDOW),
            sessions: LogThrottle::new(SESSION_LINES_PER_WINDOW, WINDOW),
            slowings: LogThrottle::default(),
            excesses: LogThrottle::new(1, WINDOW),
        }
    }
}

impl DisconnectLog {
    pub fn record(&mut self, peer: SocketAddr, session: SessionId, reason: impl Display, now: Moment) {
        if self.allows_line(now) {
            tracing::warn!(%peer, %session, "closed a connection: {reason}");
        }
    }

    /// Counts a line, and says whether to write it.
    pub fn allows_line(&mut self, now: Moment) -> bool {
        self.report_left_out(now);
        self.closes.allows(now)
    }

    pub fn allows_session_line(&mut self, now: Moment) -> bool {
        self.sessions.allows(now)
    }

    pub fn record_refusal(&mut self, session: SessionId, reason: impl Display, now: Moment) {
        if self.refusals.allows(now) {
            tracing::warn!(%session, "refused a write: {reason}");
        }
    }

    pub(crate) fn record_slowing(
        &mut self,
        peer: SocketAddr,
        session: SessionId,
        subject: &Subject,
        now: Moment,
    ) {
        if self.slowings.allows(now) {
            tracing::warn!(%peer, %session, "slowing a client: {:?} is at its limit's rate", subject.to_string());
        }
    }

    pub(crate) fn record_excess(
        &mut self,
        peer: SocketAddr,
        session: SessionId,
        what: &str,
        subject: &Subject,
        now: Moment,
    ) {
        if self.excesses.allows(now) {
            tracing::warn!(%peer, %session, "refused a request: {:?} is at its limit of {what}", subject.to_string());
        }
    }

    pub fn report_left_out(&mut self, now: Moment) {
        if let count @ 1.. = self.closes.take_left_out(now) {
            tracing::warn!("left out {count} more lines about closed or refused connections");
        }
        if self.sessions.take_left_out(now) > 0 {
            tracing::warn!("left out lines about sessions; each is tried again at its session's next write");
        }
    }
}
