//! A model check of the bus, built here on loom's atomics: in no interleaving does a thread go to
//! sleep, with work waiting, and get no wake-up, and no batch is freed while a shard reads it.

#[allow(dead_code)]
#[path = "../src/runtime/bus/broadcast.rs"]
mod broadcast;
#[allow(dead_code)]
#[path = "../src/runtime/bus/ends.rs"]
mod ends;

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::Ordering::Release;
use std::task;
use std::time::Instant;

use ends::SequencerEnd;
use ends::connect;
use loom::thread;
use proto::{EventKind, Zxid};
use rustix::event::PollFd;
use rustix::event::PollFlags;
use rustix::event::Timespec;
use rustix::event::poll;
use state::messages::Batch;
use state::messages::ConnId;
use state::messages::Item;
use state::watch_filter::{bit_of_watch, place_of};

/// A channel that orders no more than a channel must: an item is seen only through its count.
mod sync {
    use std::collections::VecDeque;
    use std::sync::Arc;
    use std::sync::Mutex;
    use std::sync::atomic::Ordering::Acquire;
    use std::sync::atomic::Ordering::Release;

    use crossbeam_channel::TrySendError;
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::AtomicBool;
    pub use loom::sync::atomic::AtomicU8;
    pub use loom::sync::atomic::AtomicU64;
    pub use loom::sync::atomic::fence;

    struct Channel<T> {
        sent: AtomicU64,
        /// With how many have been received. loom does not see this lock, and never switches under it.
        items: Mutex<(VecDeque<T>, u64)>,
    }

    pub struct Sender<T>(Arc<Channel<T>>);
    pub struct Receiver<T>(Arc<Channel<T>>);

    pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
        let channel = Arc::new(Channel { sent: AtomicU64::new(0), items: Mutex::default() });
        (Sender(channel.clone()), Receiver(channel))
    }

    pub fn bounded<T>(_: usize) -> (Sender<T>, Receiver<T>) {
        unbounded()
    }

    impl<T> Clone for Sender<T> {
        fn clone(&self) -> Self {
            Self(self.0.clone())
        }
    }

    impl<T> Sender<T> {
        pub fn send(&self, item: T) -> Result<(), TrySendError<T>> {
            self.0.items.lock().unwrap().0.push_back(item);
            self.0.sent.fetch_add(1, Release);
            Ok(())
        }

        pub fn try_send(&self, item: T) -> Result<(), TrySendError<T>> {
            self.send(item)
        }
    }

    impl<T> Receiver<T> {
        pub fn is_empty(&self) -> bool {
            let sent = self.0.sent.load(Acquire);
            sent == self.0.items.lock().unwrap().1
        }

        pub fn try_recv(&self) -> Result<T, ()> {
            if self.is_empty() {
                return Err(());
            }
            let (items, received) = &mut *self.0.items.lock().unwrap();
            *received += 1;
            items.pop_front().ok_or(())
        }
    }
}

#[derive(Default)]
struct Woken(std::sync::atomic::AtomicBool);

impl task::Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

fn is_signalled(sequencer: &SequencerEnd) -> bool {
    poll(&mut [PollFd::new(&sequencer.wake_fd(), PollFlags::IN)], Some(&Timespec::default())).unwrap() == 1
}

#[test]
fn a_submission_is_seen_or_wakes_the_sequencer() {
    loom::model(|| {
        let (mut sequencer, shards) = connect(1).unwrap();
        let shard = thread::spawn(move || shards[0].submit(Vec::new()).unwrap());
        let sleeps = sequencer.announce_parking();
        shard.join().unwrap();
        assert!(!sleeps || is_signalled(&sequencer));
    });
}

#[test]
fn a_shard_that_catches_up_is_seen_or_wakes_a_stalled_sequencer() {
    loom::model(|| {
        let (mut sequencer, mut shards) = connect(1).unwrap();
        shards[0].submit(Vec::new()).unwrap();
        sequencer.publish(Batch { bytes: vec![0; 64 << 20], ..Batch::default() }, Instant::now());
        let shard = thread::spawn(move || shards[0].catch_up(|batches| batches.for_each(drop)));
        let sleeps = sequencer.announce_parking();
        shard.join().unwrap();
        assert!(!sleeps || is_signalled(&sequencer));
    });
}

#[test]
fn a_batch_is_seen_or_wakes_the_shard_that_it_concerns() {
    for has_watches in [true, false] {
        loom::model(move || {
            let (mut sequencer, shards) = connect(1).unwrap();
            let item = match has_watches {
                true => Item::Event { zxid: Zxid::ZERO, kind: EventKind::Created, path: 0..2, acl: None },
                false => Item::Expired { conn: ConnId { shard: 0, slot: 0, generation: 0 } },
            };
            let batch = Batch { items: vec![item], bytes: b"/a".into(), ..Batch::default() };
            let publisher = thread::spawn(move || sequencer.publish(batch, Instant::now()));
            let woken = Arc::new(Woken::default());
            let (index, word) = place_of(bit_of_watch(b"/a", false));
            shards[0].set_watched(index, word);
            let sleeps = shards[0].announce_parking(&woken.clone().into(), has_watches);
            publisher.join().unwrap();
            assert!(!sleeps || woken.0.load(Relaxed));
        });
    }
}

#[test]
fn a_message_is_seen_or_wakes_the_shard() {
    loom::model(|| {
        let (_sequencer, shards) = connect(1).unwrap();
        let (sender, messages) = sync::unbounded();
        let waker = shards[0].waker();
        let helper = thread::spawn(move || {
            sender.send(()).unwrap();
            waker.wake();
        });
        let woken = Arc::new(Woken::default());
        let sleeps = shards[0].announce_parking(&woken.clone().into(), false) && messages.is_empty();
        helper.join().unwrap();
        assert!(!sleeps || woken.0.load(Relaxed));
    });
}

#[test]
fn a_batch_that_one_shard_has_acted_on_is_there_for_the_other() {
    loom::model(|| {
        let (mut sequencer, mut shards) = connect(2).unwrap();
        let mut second = shards.pop().unwrap();
        // Stands for a reply to a client, which then asks the other shard.
        let is_replied = Arc::new(sync::AtomicBool::new(false));
        let reply = is_replied.clone();
        let publisher = thread::spawn(move || sequencer.publish(Batch::default(), Instant::now()));
        let first = thread::spawn(move || {
            shards[0].catch_up(|batches| batches.for_each(|_| reply.store(true, Release)))
        });
        let must_see = is_replied.load(Acquire);
        let mut sees = false;
        second.catch_up(|batches| sees = batches.count() > 0);
        assert!(sees || !must_see);
        publisher.join().unwrap();
        first.join().unwrap();
    });
}

#[test]
fn a_value_is_freed_only_after_every_reader_has_finished_with_it() {
    loom::model(|| {
        let (mut writer, readers) = broadcast::broadcast(2);
        writer.release(0);
        let read = |mut reader: broadcast::Reader<u8>| {
            let mut seen = Vec::new();
            reader.take(|released| seen.extend(released.copied()));
            assert!(matches!(seen[..], [0] | [0, 1]));
        };
        let readers = Vec::from_iter(readers.into_iter().map(|reader| thread::spawn(move || read(reader))));
        writer.release(1);
        let first = writer.pop_taken();
        readers.into_iter().for_each(|reader| reader.join().unwrap());
        assert_eq!(first.or_else(|| writer.pop_taken()), Some(0));
    });
}
