//! The thread that evens out the shards, by transferring connections from a busy one to one with less to do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use ahash::AHashMap;
use shard::samples::{Message, Sample, WINDOW};
use state::messages::ConnId;

use super::messages::{ShardSender, TransferStep};
use super::shard_spin::working_time;
use crate::host::clock;

/// A shard that uses less of a core holds nobody up.
const BUSY_FROM: f64 = 0.1;
/// A shard gives connections away while its load is more than this many times the mean.
const UNEVEN_FROM: f64 = 1.2;
/// A connection goes only if its load is under this part of the gap, so that noise does not send it back.
const GAP_SHARE_MAX: f64 = 0.75;
const TRANSFERS_PER_SHARD: usize = 256;
/// How long a connection is kept waiting for its earlier requests to be answered.
const DRAIN_TIME: Duration = Duration::from_millis(20);
const DRAIN_CHECK: Duration = Duration::from_micros(100);

/// Connections stay on their NUMA node.
pub fn start(shards: &[ShardSender]) -> io::Result<()> {
    let mut by_node = BTreeMap::<_, Vec<ShardSender>>::new();
    shards.iter().for_each(|shard| by_node.entry(Arc::as_ptr(&shard.node)).or_default().push(shard.clone()));
    by_node.into_values().filter(|shards| shards.len() > 1).try_for_each(|shards| {
        thread::Builder::new().name("balancer".into()).spawn(move || balance(&shards)).map(drop)
    })
}

fn balance(shards: &[ShardSender]) {
    let read_times =
        || (Instant::now(), Vec::from_iter(shards.iter().map(|shard| shard.ask(|_| working_time()))));
    loop {
        let (began, before) = read_times();
        // The samples then cover the same time.
        thread::sleep(Duration::from_millis(WINDOW.0));
        let (ended, after) = read_times();
        let loads = after
            .into_iter()
            .zip(before)
            .map(|(after, before)| after.saturating_sub(before).div_duration_f64(ended - began));
        for Planned { conn, giver, taker } in
            plan(loads.collect(), |giver| shares_of(&shards[giver].ask(|shard| shard.samples())))
        {
            transfer(conn, &shards[giver], &shards[taker]);
        }
    }
}

#[derive(Debug, PartialEq)]
struct Planned {
    conn: ConnId,
    giver: usize,
    taker: usize,
}

/// Each connection's part of a shard's work, largest first.
fn shares_of(samples: &[Sample]) -> Vec<(ConnId, f64)> {
    let mut weights = AHashMap::<ConnId, u64>::new();
    for sample in samples.iter().filter(|sample| !matches!(sample.message, Message::Reply { .. })) {
        *weights.entry(sample.subject.conn).or_default() += sample.weight;
    }
    let total: u64 = weights.values().sum();
    let mut shares =
        Vec::from_iter(weights.into_iter().map(|(conn, weight)| (conn, weight as f64 / total as f64)));
    shares.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    shares
}

/// `measured` has each shard's part of a core.
fn plan(measured: Vec<f64>, shares_of: impl Fn(usize) -> Vec<(ConnId, f64)>) -> Vec<Planned> {
    let uneven = BUSY_FROM.max(UNEVEN_FROM * measured.iter().sum::<f64>() / measured.len() as f64);
    let (mut loads, mut planned) = (measured.clone(), Vec::new());
    for giver in (0..loads.len()).filter(|&giver| measured[giver] > uneven) {
        let limit = planned.len() + TRANSFERS_PER_SHARD;
        for (conn, share) in shares_of(giver) {
            let load = share * measured[giver];
            let taker = (0..loads.len())
                .min_by(|&one, &other| loads[one].total_cmp(&loads[other]))
                .expect("there is a shard");
            if planned.len() < limit
                && loads[giver] > uneven
                && load < GAP_SHARE_MAX * (loads[giver] - loads[taker])
            {
                loads[giver] -= load;
                loads[taker] += load;
                planned.push(Planned { conn, giver, taker });
            }
        }
    }
    planned
}

/// Returns the connection's new name, if it has gone over. `shard/transfer.rs` describes the steps.
pub(super) fn transfer(conn: ConnId, giver: &ShardSender, taker: &ShardSender) -> Option<ConnId> {
    giver.ask(move |shard| shard.begin_transfer(conn)).then_some(())?;
    let began = Instant::now();
    let offer = loop {
        match giver.ask(move |shard| shard.offer(conn)) {
            None if began.elapsed() < DRAIN_TIME => thread::sleep(DRAIN_CHECK),
            offer => break offer,
        }
    };
    let expected = offer.and_then(|offer| taker.ask(|shard| shard.expect(offer, clock::now())));
    let (reply, released) = crossbeam_channel::bounded(1);
    giver.take_step(TransferStep::Release { conn, is_expected: expected.is_some(), reply });
    let (released, conn) = (released.recv().expect("a shard answers every step"), expected?);
    let Some(mut released) = released else {
        taker.ask(move |shard| shard.stop_expecting(conn));
        return None;
    };
    released.permit.move_to(conn.shard.into());
    taker.take_step(TransferStep::Adopt { conn, released });
    Some(conn)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The slots that go, each with its taker. Only the first shard has connections.
    fn planned(loads: &[f64], shares: &[f64]) -> Vec<(u32, usize)> {
        let conns = (0..).zip(shares).map(|(slot, &share)| (ConnId { shard: 0, slot, generation: 0 }, share));
        let shares_of = |giver| conns.clone().filter(|_| giver == 0).collect();
        plan(loads.to_vec(), shares_of)
            .into_iter()
            .map(|planned| (planned.conn.slot, planned.taker))
            .collect()
    }

    #[test]
    fn the_busiest_connections_go_to_the_idlest_shards_until_all_are_about_even() {
        assert_eq!(planned(&[0.9, 0.1, 0.0], &[0.34, 0.33, 0.33]), [(0, 2), (1, 1)]);
        assert_eq!(planned(&[0.9, 0.0], &[0.8, 0.1, 0.1]), [(1, 1), (2, 1)]);
    }

    #[test]
    fn nothing_goes_from_an_idle_shard_or_an_even_one_or_just_to_burden_another() {
        assert_eq!(planned(&[0.09, 0.0], &[0.5, 0.5]), []);
        assert_eq!(planned(&[0.6, 0.5], &[0.1; 10]), []);
        assert_eq!(planned(&[1.0, 0.0], &[1.0]), []);
    }
}
