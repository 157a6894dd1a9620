//! How a learner is brought to our history: by DIFF, TRUNC or SNAP.

use proto::{Epoch, Zxid};

use crate::peer_state::recent_log::Tail;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Plan {
    /// It has a prefix of our history. Send what follows.
    Diff,
    /// It has our history through here, and more that is not committed.
    Trunc(Zxid),
    Snap,
}

pub(crate) fn plan(tail: &Tail, committed: Zxid, epoch: Epoch, last: Zxid, is_ringkeeper: bool) -> Plan {
    if last <= Zxid::ZERO || last < tail.base() {
        return Plan::Snap;
    }
    let shared = tail.zxid_before(tail.position_after(last));
    // A counter of 0 names no txn, but the history that an established epoch began with.
    if last.counter() == 0 || shared == last && last <= committed {
        return Plan::Diff;
    }
    if shared == last && last.epoch() == epoch {
        return Plan::Trunc(committed);
    }
    // It has diverged. TRUNC can leave a discarded txn alive in a Java server's snapshots.
    let is_known_prefix = shared.epoch() == last.epoch() || last > tail.last();
    if is_ringkeeper && is_known_prefix && shared <= committed { Plan::Trunc(shared) } else { Plan::Snap }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_learner_gets_the_cheapest_safe_sync() {
        let z = |epoch, counter| Zxid::new(Epoch(epoch), counter);
        let mut tail = Tail::starting_after(z(1, 3));
        for zxid in [z(1, 4), z(1, 5), z(3, 1), z(3, 2), z(3, 3)] {
            tail.push(zxid, bytes::Bytes::new());
        }
        for (last, ringkeeper, java) in [
            (z(0, 0), Plan::Snap, Plan::Snap),
            (z(1, 2), Plan::Snap, Plan::Snap),
            (z(1, 3), Plan::Diff, Plan::Diff),
            (z(1, 7), Plan::Trunc(z(1, 5)), Plan::Snap),
            (z(2, 0), Plan::Diff, Plan::Diff),
            (z(2, 1), Plan::Snap, Plan::Snap),
            (z(3, 2), Plan::Diff, Plan::Diff),
            (z(3, 3), Plan::Trunc(z(3, 2)), Plan::Trunc(z(3, 2))),
        ] {
            assert_eq!(
                [true, false].map(|ours| plan(&tail, z(3, 2), Epoch(3), last, ours)),
                [ringkeeper, java],
                "{last}"
            );
        }
    }
}
