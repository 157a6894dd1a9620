//! When sessions expire. Deadlines are rounded up to a tick: never early, and cheap to renew.

use std::collections::{BTreeMap, BTreeSet};

use ahash::HashMap;
use proto::SessionId;
use proto::time::{Millis, Moment};

/// How long a member may answer a session's pings without hearing from a leader that has a quorum. No leader
/// expires the session sooner.
pub fn lease_of(timeout_ms: i32) -> Millis {
    let timeout = Millis::of_timeout(timeout_ms).0;
    // Half of a very short timeout would be no more than a busy machine's pauses.
    Millis((timeout / 2).max((timeout * 9 / 10).min(1000)))
}

/// Live sessions, each with an owner of type `O`.
pub struct SessionTracker<O> {
    tick: Millis,
    sessions: HashMap<SessionId, TrackedSession<O>>,
    buckets: BTreeMap<Moment, BTreeSet<SessionId>>,
}

pub struct SessionExpiry {
    pub deadline: Moment,
    pub timeout_ms: i32,
}

struct TrackedSession<O> {
    deadline: Moment,
    owner: O,
    timeout_ms: i32,
}

impl<O> SessionTracker<O> {
    pub fn new(tick: Millis) -> Self {
        Self { tick, sessions: HashMap::default(), buckets: BTreeMap::new() }
    }

    pub fn count(&self) -> usize {
        self.sessions.len()
    }

    pub fn insert(&mut self, session: SessionId, timeout_ms: i32, owner: O, now: Moment) {
        self.remove(session);
        self.sessions.insert(session, TrackedSession { deadline: Moment::ZERO, owner, timeout_ms });
        self.touch(session, None, now);
    }

    /// Renews a session that was heard from at `heard`, perhaps with a new timeout.
    pub fn touch(&mut self, session: SessionId, timeout_ms: Option<i32>, heard: Moment) {
        let Some(tracked) = self.sessions.get_mut(&session) else { return };
        tracked.timeout_ms = timeout_ms.unwrap_or(tracked.timeout_ms);
        let deadline = (heard + Millis::of_timeout(tracked.timeout_ms)).next_multiple(self.tick);
        if deadline > tracked.deadline {
            let old = std::mem::replace(&mut tracked.deadline, deadline);
            self.unlist(session, old);
            self.buckets.entry(deadline).or_default().insert(session);
        }
    }

    /// Restarts a session's timeout, which may be shorter than before. False if the session is unknown.
    pub fn resume(&mut self, session: SessionId, timeout_ms: i32, owner: O, now: Moment) -> bool {
        let is_live = self.contains(session);
        if is_live {
            self.insert(session, timeout_ms, owner, now);
        }
        is_live
    }

    /// Returns its timeout.
    pub fn remove(&mut self, session: SessionId) -> Option<i32> {
        let tracked = self.sessions.remove(&session)?;
        self.unlist(session, tracked.deadline);
        Some(tracked.timeout_ms)
    }

    fn unlist(&mut self, session: SessionId, deadline: Moment) {
        if self.buckets.get_mut(&deadline).is_some_and(|bucket| bucket.remove(&session) && bucket.is_empty())
        {
            self.buckets.remove(&deadline);
        }
    }

    pub fn contains(&self, session: SessionId) -> bool {
        self.sessions.contains_key(&session)
    }

    pub fn expiry_of(&self, session: SessionId) -> Option<SessionExpiry> {
        self.sessions
            .get(&session)
            .map(|tracked| SessionExpiry { deadline: tracked.deadline, timeout_ms: tracked.timeout_ms })
    }

    #[inline]
    pub fn owner_mut(&mut self, session: SessionId) -> Option<&mut O> {
        self.sessions.get_mut(&session).map(|tracked| &mut tracked.owner)
    }

    /// In order of deadline.
    pub fn deadlines(&self) -> impl Iterator<Item = (Moment, SessionId)> {
        self.buckets
            .iter()
            .flat_map(|(&deadline, bucket)| bucket.iter().map(move |&session| (deadline, session)))
    }

    /// The sessions that have expired, given that all activity through `heard_through` is known.
    pub fn due(&self, heard_through: Moment) -> Vec<SessionId> {
        self.deadlines()
            .take_while(|&(deadline, _)| deadline <= heard_through)
            .map(|(_, session)| session)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_expires_after_its_timeout_and_within_a_tick_more() {
        let (mut tracker, session) = (SessionTracker::new(Millis(100)), SessionId(7));
        tracker.insert(session, 250, (), Moment(1000));
        assert_eq!(tracker.due(Moment(1299)), []);
        assert_eq!(tracker.due(Moment(1300)), [session]);
        tracker.touch(session, None, Moment(1150));
        tracker.touch(session, None, Moment(1010));
        assert_eq!(tracker.due(Moment(1499)), [], "a late report of older activity shortens nothing");
        assert_eq!(tracker.due(Moment(1500)), [session]);
        tracker.remove(session);
        assert!(!tracker.resume(session, 250, (), Moment(1500)));
        assert_eq!(tracker.deadlines().count(), 0);
    }
}
