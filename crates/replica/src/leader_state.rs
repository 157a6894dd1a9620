//! What only a leader, or a standalone server, keeps: who owns each session, when it expires, and
//! when containers and TTL nodes are removed.

use std::collections::{BTreeSet, VecDeque};

use proto::SessionId;
use proto::time::{Millis, Moment};
use state::session::SessionTracker;
use state::tree::{Lifetime, Tree};
use zab::LinkId;

use super::settings::Reaper;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// A new leader does not know. The first write claims the session.
    Unknown,
    Own,
    Learner(LinkId),
}

const MINUTE_MS: u64 = 60_000;
const RECENTLY_CLOSED_MAX: usize = 250_000;

/// The global sessions that ended last. A late write of one would pass for a local session's.
#[derive(Default)]
pub(crate) struct RecentlyClosed {
    ids: BTreeSet<SessionId>,
    oldest_first: VecDeque<SessionId>,
}

impl RecentlyClosed {
    pub fn add(&mut self, session: SessionId) {
        if self.ids.insert(session) {
            self.oldest_first.push_back(session);
        }
        if self.ids.len() > RECENTLY_CLOSED_MAX
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.ids.remove(&oldest);
        }
    }

    pub fn contains(&self, session: SessionId) -> bool {
        self.ids.contains(&session)
    }
}

pub(crate) struct LeaderState {
    pub sessions: Tracker<Owner>,
    /// Expired, and waiting for their closeSession.
    pub expired: VecDeque<SessionId>,
    /// Kept only where there are local sessions.
    pub recently_closed: RecentlyClosed,
    reaper: Reaper,
    pub scan_at: Moment,
    /// Removals that are allowed, in 60,000ths.
    credit: u64,
}

impl LeaderState {
    /// Every session gets a full timeout.
    pub fn new(tree: &Tree, tick: Millis, reaper: Reaper, now: Moment) -> Self {
        let mut sessions = SessionTracker::new(tick);
        tree.sessions()
            .for_each(|(session, timeout_ms)| sessions.insert(session, timeout_ms, Owner::Unknown, now));
        // A TTL node looks like an orphan while extended types are off. It is left alone.
        let is_orphan = |&owner: &SessionId| !sessions.contains(owner) && !Lifetime::has_ttl_mark(owner.0);
        let orphans: BTreeSet<_> = tree.ephemerals().map(|(owner, _)| owner).filter(is_orphan).collect();
        Self {
            sessions,
            expired: orphans.into_iter().collect(),
            recently_closed: RecentlyClosed::default(),
            reaper,
            scan_at: now + reaper.interval,
            credit: 0,
        }
    }

    /// The next node to remove in the current scan, if one is under way.
    pub fn next_to_reap(&mut self, tree: &Tree, now: Moment, wall_ms: i64) -> Option<String> {
        if now >= self.scan_at {
            self.scan_at = now + self.reaper.interval;
            self.credit = self.credit % MINUTE_MS
                + self.reaper.per_minute.saturating_mul(self.reaper.interval.0).min(u64::MAX / 2);
        }
        let left = self.credit.checked_sub(MINUTE_MS)?;
        let path = tree.due_for_reaping(wall_ms, self.reaper.never_used_after_ms).next();
        self.credit = if path.is_some() { left } else { left % MINUTE_MS };
        path.map(str::to_owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_oldest_ended_session_is_forgotten() {
        let mut recently_closed = RecentlyClosed::default();
        (0..=RECENTLY_CLOSED_MAX as i64).rev().for_each(|id| recently_closed.add(SessionId(id)));
        assert!(!recently_closed.contains(SessionId(RECENTLY_CLOSED_MAX as i64)));
        assert!((0..RECENTLY_CLOSED_MAX as i64).all(|id| recently_closed.contains(SessionId(id))));
    }
}
