//! Random runs. `scripts/simulate` runs as many as it is asked to.

use std::ops::Range;
use std::panic;

use proto::Zxid;
use replica::LocalSessions;

use super::layout::Layout;
use super::stories;
use crate::model::client::Behaviour;
use crate::sim::Sim;

/// Returns what tells one run from another: the last zxid, and the number of events.
fn run(seed: u64) -> (Zxid, u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let layout = Layout::random(&mut random);
    let story = if layout.voters >= 3 { random.u8(..32) } else { u8::MAX };
    let is_plain = layout.hierarchy.is_empty() && layout.disguised == 0;
    let mut sim = Sim::new(layout, random.u64(..));
    tracing::info!("{:?}", sim.layout);
    sim.restarts = true;
    sim.has_balancer = random.bool();
    sim.layout.nodes().for_each(|node| sim.start(node));
    for behaviour in [Behaviour::Busy, Behaviour::Busy, Behaviour::Busy, Behaviour::Idle] {
        sim.add_client(behaviour);
    }
    let mut may_delete = false;
    match story {
        0..4 if sim.layout.local_sessions == LocalSessions::Off => stories::change_leaders(&mut sim),
        4..6 => stories::cut_off_a_member(&mut sim),
        6..10 if sim.layout.disguised == 0 => stories::harm_all(&mut sim),
        10 if is_plain => stories::sync_over_slow_links(&mut sim),
        _ => may_delete = stories::make_trouble(&mut sim),
    }
    sim.expect_service();
    if sim.one_in(4) {
        sim.expect_deserted_sessions_to_expire();
    }
    sim.settle();
    sim.restart_all_and_settle();
    if !may_delete {
        sim.expect_nothing_destroyed();
    }
    (sim.checker.tip(), sim.events.planned)
}

fn sweep(seeds: Range<u64>) {
    let fails = |&seed: &u64| {
        let has_failed = panic::catch_unwind(|| run(seed)).is_err();
        if has_failed {
            eprintln!("seed {seed} failed; replay it with `scripts/simulate {seed} 1`");
        }
        has_failed
    };
    let failures_max = number("SIM_FAILURES", 20) as usize;
    let failed: Vec<_> = seeds.clone().filter(fails).take(failures_max).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    println!("seeds {} to {} passed", seeds.start, seeds.end - 1);
}

/// A setting from the environment, where `scripts/simulate` puts it.
fn number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn random_runs_keep_every_promise() {
    let first = number("SIM_FIRST", 0);
    sweep(first..first + number("SIM_COUNT", 150));
}

#[test]
fn a_seed_replays_exactly() {
    (0..5).for_each(|seed| assert_eq!(run(seed), run(seed)));
}
