use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task;
use std::time::Instant;

use state::messages::{Batch, ConnId, Item};

use super::ends::{BACKED_UP, PARKED_LAG_MAX};
use super::*;

#[derive(Default)]
struct Wakes(AtomicUsize);

impl task::Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn park(shard: &ShardEnd, wants_events: bool) -> Arc<Wakes> {
    let wakes = Arc::new(Wakes::default());
    assert!(shard.announce_parking(&wakes.clone().into(), wants_events));
    wakes
}

#[test]
fn a_parked_shard_is_woken_once_and_one_without_watches_only_with_reason() {
    let (mut sequencer, shards) = connect(3).unwrap();
    let wakes = [park(&shards[0], true), park(&shards[1], false), park(&shards[2], false)];
    let counts = || wakes.each_ref().map(|wakes| wakes.0.load(Relaxed));
    sequencer.publish(Batch::default(), Instant::now());
    assert_eq!(counts(), [1, 0, 0]);
    let conn = ConnId { shard: 1, slot: 0, generation: 0 };
    sequencer.publish(Batch { items: vec![Item::Expired { conn }], bytes: Vec::new() }, Instant::now());
    assert_eq!(counts(), [1, 1, 0]);
    (2..PARKED_LAG_MAX.batches).for_each(|_| sequencer.publish(Batch::default(), Instant::now()));
    assert_eq!(counts(), [1, 1, 1]);
    assert!(!shards[0].announce_parking(task::Waker::noop(), true), "batches are waiting");
}

#[test]
fn a_backed_up_sequencer_sleeps_until_the_shard_catches_up() {
    let (mut sequencer, mut shards) = connect(1).unwrap();
    shards[0].submit(Vec::new()).unwrap();
    assert!(!sequencer.announce_parking(), "a submission is waiting");
    (0..BACKED_UP.batches).for_each(|_| sequencer.publish(Batch::default(), Instant::now()));
    assert!(sequencer.is_backed_up() && sequencer.announce_parking());

    shards[0].catch_up(|_| {});
    assert!(!sequencer.is_backed_up());
    // The shard has woken it, so this costs nothing.
    sequencer.waker().wake();
    let mut signals = [0; 8];
    rustix::io::read(sequencer.wake_fd(), &mut signals).unwrap();
    assert_eq!(u64::from_ne_bytes(signals), 1);
}
