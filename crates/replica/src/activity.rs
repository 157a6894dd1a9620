//! What the shards have reported of sessions' activity, and what the leader has yet to be told.

use std::collections::BTreeMap;

use proto::SessionId;
use proto::time::Moment;

pub(crate) struct ReportedActivity {
    /// For each shard, the time through which its activity is known.
    heard_through: Vec<Moment>,
    /// The timeouts of the sessions that were heard from since the leader's last PING.
    touched: BTreeMap<SessionId, i32>,
}

impl ReportedActivity {
    pub fn new(shards: usize, now: Moment) -> Self {
        Self { heard_through: vec![now; shards], touched: BTreeMap::new() }
    }

    pub fn on_report(&mut self, shard: u16, through: Moment) {
        self.heard_through[usize::from(shard)] = through;
    }

    /// All activity on this server is known through this time, so no later deadline may count as missed.
    pub fn heard_through(&self) -> Moment {
        *self.heard_through.iter().min().expect("a server has a shard")
    }

    pub fn touch(&mut self, session: SessionId, timeout_ms: i32) {
        self.touched.insert(session, timeout_ms);
    }

    /// The rest are left for the next call.
    pub fn take_touched(&mut self, at_most: usize) -> Vec<(SessionId, i32)> {
        let mut touched = Vec::from_iter(std::mem::take(&mut self.touched));
        self.touched.extend(touched.drain(touched.len().min(at_most)..));
        touched
    }

    pub fn forget_touched(&mut self) {
        self.touched.clear();
    }
}
