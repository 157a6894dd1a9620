//! How a learner is brought to our history: by DIFF, TRUNC or SNAP.

use proto::{Epoch, Zxid};

use crate::peer_state::recent_log::RecentLog;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyncPlan {
    /// It has a prefix of our history. Send what follows.
    Diff,
    /// It has our history through here, and more that is not committed.
    Trunc(Zxid),
    Snap,
}

pub(crate) fn plan(
    log: &RecentLog,
    committed: Zxid,
    epoch: Epoch,
    last: Zxid,
    is_ringkeeper: bool,
) -> SyncPlan {
    if last <= Zxid::ZERO || last < log.base() {
        return SyncPlan::Snap;
    }
    let shared = log.zxid_before(log.position_after(last));
    // A counter of 0 names no txn, but the history that an established epoch began with.
    if last.counter() == 0 || shared == last && last <= committed {
        return SyncPlan::Diff;
    }
    if shared == last && last.epoch() == epoch {
        return SyncPlan::Trunc(committed);
    }
    // It has diverged. TRUNC can leave a discarded txn alive in a Java server's snapshots.
    let is_known_prefix = shared.epoch() == last.epoch() || last > log.last();
    if is_ringkeeper && is_known_prefix && shared <= committed {
        SyncPlan::Trunc(shared)
    } else {
        SyncPlan::Snap
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_learner_gets_the_cheapest_safe_sync() {
        let z = |epoch, counter| Zxid::new(Epoch(epoch), counter);
        let mut log = RecentLog::starting_after(z(1, 3));
        for zxid in [z(1, 4), z(1, 5), z(3, 1), z(3, 2), z(3, 3)] {
            log.push(zxid, bytes::Bytes::new());
        }
        for (last, ringkeeper, java) in [
            (z(0, 0), SyncPlan::Snap, SyncPlan::Snap),
            (z(1, 2), SyncPlan::Snap, SyncPlan::Snap),
            (z(1, 3), SyncPlan::Diff, SyncPlan::Diff),
            (z(1, 7), SyncPlan::Trunc(z(1, 5)), SyncPlan::Snap),
            (z(2, 0), SyncPlan::Diff, SyncPlan::Diff),
            (z(2, 1), SyncPlan::Snap, SyncPlan::Snap),
            (z(3, 2), SyncPlan::Diff, SyncPlan::Diff),
            (z(3, 3), SyncPlan::Trunc(z(3, 2)), SyncPlan::Trunc(z(3, 2))),
        ] {
            assert_eq!(
                [true, false].map(|ours| plan(&log, z(3, 2), Epoch(3), last, ours)),
                [ringkeeper, java],
                "{last}"
            );
        }
    }
}
