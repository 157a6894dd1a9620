use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{task, thread};

use proto::{EventKind, Zxid};
use state::messages::{Batch, ConnId, Item};
use state::watch_filter::{bit_of_watch, place_of};

use super::broadcast::{Reader, broadcast};
use super::ends::{BACKED_UP, FILTERED_BYTES_MAX, PARKED_LAG_MAX};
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

fn event(path: &str) -> Batch {
    let event = Item::Event { zxid: Zxid::ZERO, kind: EventKind::Created, path: 0..path.len(), acl: None };
    Batch { items: vec![event], bytes: path.into(), ..Batch::default() }
}

#[test]
fn a_parked_shard_is_woken_once_and_only_with_reason() {
    let (mut sequencer, shards) = connect(4).unwrap();
    let (index, word) = place_of(bit_of_watch(b"/watched", false));
    shards[0].set_watched(index, word);
    let wakes = [true, true, false, false].into_iter().zip(&shards).map(|(wants, shard)| park(shard, wants));
    let wakes = Vec::from_iter(wakes);
    let mut publish = |batch| {
        sequencer.publish(batch, Instant::now());
        Vec::from_iter(wakes.iter().map(|wakes| wakes.0.load(Relaxed)))
    };
    assert_eq!(publish(event("/other")), [0, 0, 0, 0]);
    assert_eq!(publish(event("/watched")), [1, 0, 0, 0]);
    assert_eq!(publish(event(&"/a".repeat(FILTERED_BYTES_MAX))), [1, 1, 0, 0]);
    let conn = ConnId { shard: 2, slot: 0, generation: 0 };
    assert_eq!(publish(Batch { items: vec![Item::Expired { conn }], ..Batch::default() }), [1, 1, 1, 0]);
    (5..PARKED_LAG_MAX.batches).for_each(|_| assert_eq!(publish(Batch::default()), [1, 1, 1, 0]));
    assert_eq!(publish(Batch::default()), [1, 1, 1, 1]);
    assert!(!shards[0].announce_parking(task::Waker::noop(), true), "batches are waiting");
}

#[test]
fn a_backed_up_sequencer_sleeps_until_the_shard_catches_up() {
    let (mut sequencer, mut shards) = connect(1).unwrap();
    shards[0].submit(Vec::new()).unwrap();
    assert!(!sequencer.announce_parking(), "a submission is waiting");
    (0..BACKED_UP.batches).for_each(|_| sequencer.publish(Batch::default(), Instant::now()));
    assert!(sequencer.is_backed_up() && sequencer.announce_parking());

    shards[0].catch_up(|batches| batches.for_each(drop));
    assert!(!sequencer.is_backed_up());
    // The shard has woken it, so this costs nothing.
    sequencer.waker().wake();
    let mut signals = [0; 8];
    rustix::io::read(sequencer.wake_fd(), &mut signals).unwrap();
    assert_eq!(u64::from_ne_bytes(signals), 1);
}

#[test]
fn a_backed_up_sequencer_wakes_every_shard_that_is_behind() {
    let (mut sequencer, mut shards) = connect(2).unwrap();
    sequencer.publish(Batch::default(), Instant::now());
    shards[1].catch_up(|batches| batches.for_each(drop));
    let wakes = park(&shards[1], false);
    sequencer.publish(Batch { bytes: vec![0; 64 << 20], ..Batch::default() }, Instant::now());
    shards[0].catch_up(|batches| batches.for_each(drop));
    assert!(sequencer.announce_parking());
    assert_eq!(wakes.0.load(Relaxed), 1);
}

#[test]
fn a_shard_that_has_missed_a_wake_can_be_woken_again() {
    let (_sequencer, shards) = connect(1).unwrap();
    let (wakes, waker) = (park(&shards[0], false), shards[0].waker());
    waker.wake();
    waker.wake();
    assert_eq!(wakes.0.load(Relaxed), 1);
    waker.wake_even_if_running();
    assert_eq!(wakes.0.load(Relaxed), 2);
}

#[test]
fn submissions_are_taken_oldest_first_whatever_their_shard() {
    let (mut sequencer, shards) = connect(3).unwrap();
    [2, 2, 2, 0, 1, 0].into_iter().for_each(|shard| shards[shard].submit(Vec::new()).unwrap());
    let mut times = Vec::new();
    while sequencer.has_submissions() {
        times.push(sequencer.try_receive().unwrap().sent_at);
    }
    assert!(times.len() == 6 && times.is_sorted());
}

#[test]
fn each_reader_sees_every_value_in_order_and_each_is_dropped_once() {
    const VALUES: usize = 200;
    let counted = Arc::new(());
    let (mut writer, readers) = broadcast::<(usize, Arc<()>)>(2);
    let read = |mut reader: Reader<(usize, _)>| {
        let mut seen = Vec::new();
        while seen.len() < VALUES {
            reader.take(|released| seen.extend(Vec::from_iter(released).iter().map(|(number, _)| *number)));
            thread::yield_now();
        }
        seen
    };
    let readers = Vec::from_iter(readers.into_iter().map(|reader| thread::spawn(move || read(reader))));
    let mut popped = Vec::new();
    for number in 0..VALUES {
        writer.release((number, counted.clone()));
        assert_eq!(writer.newest().unwrap().0, number);
        popped.extend(writer.pop_taken().map(|(number, _)| number));
    }
    assert!(popped.iter().copied().eq(0..popped.len()));
    assert_eq!(writer.kept() as usize, VALUES - popped.len());
    drop(writer);
    readers.into_iter().for_each(|reader| assert!(reader.join().unwrap().into_iter().eq(0..VALUES)));
    assert_eq!(Arc::strong_count(&counted), 1);
}
