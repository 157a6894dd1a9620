//! What only a leader, or a standalone server, keeps: who owns each session, when it expires, and
//! when containers and TTL nodes are removed.

use std::collections::{BTreeSet, VecDeque};

use proto::SessionId;
use proto::time::{Millis, Moment};
use state::session::{SessionExpiry, SessionTracker, lease_of};
use state::tree::{Lifetime, Tree};
use zab::{LinkId, Overdue};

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
struct RecentlyClosed {
    ids: BTreeSet<SessionId>,
    oldest_first: VecDeque<SessionId>,
}

impl RecentlyClosed {
    fn add(&mut self, session: SessionId) {
        if self.ids.insert(session) {
            self.oldest_first.push_back(session);
        }
        if self.ids.len() > RECENTLY_CLOSED_MAX
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.ids.remove(&oldest);
        }
    }

    fn contains(&self, session: SessionId) -> bool {
        self.ids.contains(&session)
    }
}

pub(crate) struct LeaderState {
    sessions: SessionTracker<Owner>,
    /// Expired, and waiting for their closeSession.
    expired: VecDeque<SessionId>,
    /// Kept only where there are local sessions.
    recently_closed: RecentlyClosed,
    reaper: Reaper,
    scan_at: Moment,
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

    pub fn scan_at(&self) -> Moment {
        self.scan_at
    }

    pub fn open(&mut self, session: SessionId, timeout_ms: i32, owner: Owner, now: Moment) {
        self.sessions.insert(session, timeout_ms, owner, now);
    }

    /// False if the session is not live.
    pub fn resume(&mut self, session: SessionId, timeout_ms: i32, owner: Owner, now: Moment) -> bool {
        self.sessions.resume(session, timeout_ms, owner, now)
    }

    pub fn touch(&mut self, session: SessionId, timeout_ms: Option<i32>, heard: Moment) {
        self.sessions.touch(session, timeout_ms, heard);
    }

    /// `is_remembered` where a late write of the session could pass for a local session's.
    pub fn close(&mut self, session: SessionId, is_remembered: bool) {
        self.sessions.remove(session);
        if is_remembered {
            self.recently_closed.add(session);
        }
    }

    pub fn was_recently_closed(&self, session: SessionId) -> bool {
        self.recently_closed.contains(session)
    }

    /// Whether `writer` owns the session, which it does from now on if nobody did. `None` if the session is not live.
    #[inline]
    pub fn claim(&mut self, session: SessionId, writer: Owner) -> Option<bool> {
        let owner = self.sessions.owner_mut(session)?;
        if *owner == Owner::Unknown {
            *owner = writer;
        }
        Some(*owner == writer)
    }

    /// Queues the sessions that have run out for their closeSession. Returns how many.
    pub fn expire(&mut self, heard_through: Moment, must_wait: &dyn Fn(Overdue) -> bool) -> usize {
        let before = self.expired.len();
        for session in self.sessions.due(heard_through) {
            let SessionExpiry { deadline, timeout_ms } = self.sessions.expiry_of(session).expect("it is due");
            let overdue = |owner| Overdue { owner, deadline, lease: lease_of(timeout_ms) };
            match self.sessions.owner_mut(session) {
                Some(Owner::Learner(link)) if must_wait(overdue(Some(*link))) => continue,
                Some(Owner::Unknown) if must_wait(overdue(None)) => continue,
                _ => self.sessions.remove(session),
            };
            tracing::info!("session {session} has expired after {timeout_ms} ms of silence");
            self.expired.push_back(session);
        }
        self.expired.len() - before
    }

    pub fn next_expired(&mut self) -> Option<SessionId> {
        self.expired.pop_front()
    }

    pub fn deadlines(&self) -> impl Iterator<Item = (Moment, SessionId)> {
        self.sessions.deadlines()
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
