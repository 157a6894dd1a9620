//! What the replica counts, and how often it warns.

use std::collections::BTreeMap;

use measure::{LogThrottle, MAX_NAMESPACES};
use proto::time::{Millis, Moment};

use crate::status::ReplicaCounters;

pub(crate) struct ReplicaMetrics {
    pub counters: ReplicaCounters,
    /// By top-level znode.
    quota_refusals: BTreeMap<String, u64>,
    warnings: LogThrottle,
}

impl ReplicaMetrics {
    pub fn new(digest_mismatches: u64) -> Self {
        Self {
            counters: ReplicaCounters { digest_mismatches, ..ReplicaCounters::default() },
            quota_refusals: BTreeMap::new(),
            warnings: LogThrottle::new(1, Millis(1000)),
        }
    }

    pub fn may_warn(&mut self, now: Moment) -> bool {
        self.warnings.allows(now)
    }

    pub fn count_quota_refusal(&mut self, namespace: String) {
        if self.quota_refusals.len() < MAX_NAMESPACES || self.quota_refusals.contains_key(&namespace) {
            *self.quota_refusals.entry(namespace).or_default() += 1;
        }
    }

    pub fn quota_refusals(&self) -> &BTreeMap<String, u64> {
        &self.quota_refusals
    }
}
