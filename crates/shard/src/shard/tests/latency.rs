use std::cell::Cell;

use super::*;
use crate::samples::Message;

thread_local! {
    static READINGS: Cell<u64> = const { Cell::new(0) };
}

/// Each reading is 61 ms after the one before, while the driver's time stands still.
fn slow_clock() -> PreciseMoment {
    (START + Millis(61 * READINGS.replace(READINGS.get() + 1))).into()
}

fn start_clock(rig: &mut Rig) {
    READINGS.set(0);
    rig.shards[0].state.stopwatch = Stopwatch::new(Some(slow_clock));
}

fn slowest_read(rig: &Rig) -> u64 {
    rig.shards[0].stats().counters.read_latency_ms.max
}

#[test]
fn the_time_to_make_a_listing_is_in_its_latency() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    (0..100).for_each(|index| drop(rig.call(client, &create(&format!("/{index}"), b""))));
    start_clock(rig);
    rig.call(client, &get(1, "/1"));
    assert_eq!(slowest_read(rig), 0);
    start_clock(rig);
    rig.call(client, &read(2, OpCode::GetChildren, "/", false));
    assert_eq!(slowest_read(rig), 61);
    assert_eq!(rig.shards[0].connections()[0].traffic.latency_ms.last, 61);
}

#[test]
fn pipelined_reads_seldom_read_the_clock() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    start_clock(rig);
    for _ in 0..20 {
        rig.send(client, &get(1, "/").repeat(1000));
        assert_eq!(rig.messages(client).len(), 1000);
    }
    assert!(READINGS.get() < 1000, "{}", READINGS.get());
}

#[test]
fn a_wait_for_a_leader_is_in_the_latency_and_in_the_samples() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.serve(ServingState::Suspended { since: rig.now });
    rig.send(client, &get(1, "/"));
    rig.pass(700);
    rig.serve(ServingState::Serving);
    assert_eq!(rig.outcomes(client), [ok(1)]);
    assert_eq!(slowest_read(rig), 700);
    while rig.shards[0].next_dirty().is_some() {}
    let reply = rig.shards[0].samples().pop().unwrap();
    assert_eq!(reply.message, Message::Reply { opcode: OpCode::GetData, latency_us: 700_000 });
}
