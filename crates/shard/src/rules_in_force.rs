//! The operator's rules, as one shard last read them.

use std::sync::Arc;

use proto::time::Moment;
use proto::{EventKind, Zxid};
use state::tree::TreeView;

use crate::client_limits::Account;
use crate::connection::Conn;
use crate::rules::Ban;

/// A shard has none while it is not serving.
#[derive(Default)]
pub struct RulesInForce {
    /// The view's `rules_zxid` when they were read.
    pub read_at: Option<Zxid>,
    /// How often the shard has stopped serving. The tree may have been replaced each time.
    pub stops: u64,
    pub accounts: Vec<Arc<Account>>,
    pub counts_ephemerals: bool,
    pub bans: Vec<Ban>,
    /// By the zxids that created them.
    pub kicks_done: Vec<Zxid>,
    /// The time of day, less the monotonic clock.
    pub wall_offset_ms: i64,
}

impl RulesInForce {
    #[inline]
    pub fn must_see(&self, view: &TreeView) -> bool {
        self.read_at != Some(view.rules_zxid()) || self.counts_ephemerals
    }

    /// Call this with each view, before its events.
    pub fn on_view(&self, view: &TreeView) {
        self.accounts.iter().flat_map(|account| &account.ephemerals).for_each(|count| count.on_view(view));
    }

    #[inline]
    pub fn on_event(&self, kind: EventKind, path: &str) {
        if self.counts_ephemerals && matches!(kind, EventKind::Created | EventKind::Deleted) {
            let counts = self.accounts.iter().flat_map(|account| &account.ephemerals);
            counts.for_each(|count| count.on_created_or_deleted(path));
        }
    }

    pub fn keeps_out(&self, conn: &Conn, now: Moment) -> bool {
        let wall_ms = now.0 as i64 + self.wall_offset_ms;
        !conn.is_operator
            && self.bans.iter().any(|ban| wall_ms < ban.until_ms && ban.address.contains(conn.peer.ip()))
    }
}
