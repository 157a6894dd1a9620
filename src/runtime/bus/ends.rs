//! The two ends of the bus.
//!
//! Both park the same way: set a flag, fence, then look for work once more. Whoever makes work
//! fences, then clears the flag and signals if it was set. So no wake-up is lost, a running thread costs
//! the others no system call, and at most one wake-up is outstanding. `tests/bus_model.rs` checks this.

use std::cell::LazyCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use std::{io, task};

use crossbeam_utils::CachePadded;
use proto::Zxid;
use proto::time::Moment;
use rustix::event::{EventfdFlags, eventfd};
use state::messages::{Batch, Item, Submission};
use state::watch_filter::{FILTER_WORDS, WatchBit, bits_of_event, place_of};

use super::broadcast::{Reader, Writer, broadcast};
use super::sync::{AtomicBool, AtomicU8, AtomicU64, Receiver, Sender, bounded, fence};

/// A shard this far behind makes the sequencer stop taking work.
pub(super) const BACKED_UP: Lag = Lag { batches: 4096, bytes: 64 << 20 };
/// A parked shard that nothing concerns is woken this far behind, so that it keeps few old views alive.
pub(super) const PARKED_LAG_MAX: Lag = Lag { batches: 32, bytes: 1 << 20 };
/// Groups of one shard's submissions that may wait for the sequencer.
const SUBMISSION_GROUPS: usize = 1024;
/// Past this many bytes of events' paths in a batch, waking the shards costs the sequencer less than
/// asking their filters.
pub(super) const FILTERED_BYTES_MAX: usize = 1024;

const RUNNING: u8 = 0;
const PARKED: u8 = 1;
/// Parked, and with no interest in events.
const PARKED_NO_WATCHES: u8 = 2;

/// A distance in the commit stream.
#[derive(Clone, Copy)]
pub(super) struct Lag {
    pub batches: u64,
    bytes: usize,
}

struct Published {
    batch: Batch,
    at: Instant,
    /// Which shards the batch has something for.
    addressed: Box<[bool]>,
}

pub struct SubmissionGroup {
    pub submissions: Vec<Submission>,
    pub sent_at: Instant,
}

/// What one shard has submitted.
struct ShardQueue {
    first: Option<SubmissionGroup>,
    rest: Receiver<SubmissionGroup>,
}

impl ShardQueue {
    fn first_sent_at(&mut self) -> Option<Instant> {
        if self.first.is_none() && !self.rest.is_empty() {
            self.first = self.rest.try_recv().ok();
        }
        self.first.as_ref().map(|group| group.sent_at)
    }
}

struct BusState {
    sequencer_parked: CachePadded<AtomicBool>,
    /// The sequencer waits for a shard to catch up.
    sequencer_stalled: CachePadded<AtomicBool>,
    /// Until when the sequencer is known to have been running.
    sequencer_alive_at: CachePadded<AtomicU64>,
    wake_fd: OwnedFd,
    shards: Box<[CachePadded<ShardSlot>]>,
}

struct ShardSlot {
    sleep: AtomicU8,
    /// The shard's watch filter as it was when the shard last parked.
    watched: Box<[AtomicU64]>,
    waker: OnceLock<task::Waker>,
}

impl BusState {
    fn wake_sequencer(&self) {
        fence(SeqCst);
        if self.sequencer_parked.load(Relaxed) && self.sequencer_parked.swap(false, SeqCst) {
            rustix::io::write(&self.wake_fd, &1u64.to_ne_bytes()).expect("an eventfd accepts a write");
        }
    }
}

impl ShardSlot {
    fn new() -> Self {
        Self {
            sleep: AtomicU8::new(RUNNING),
            watched: (0..FILTER_WORDS).map(|_| AtomicU64::new(0)).collect(),
            waker: OnceLock::new(),
        }
    }

    fn may_watch(&self, bit: WatchBit) -> bool {
        let (index, mask) = place_of(bit);
        self.watched[index].load(Relaxed) & mask != 0
    }

    fn wake(&self) {
        if self.sleep.swap(RUNNING, SeqCst) != RUNNING {
            self.waker.get().expect("a shard leaves its waker before it parks").wake_by_ref();
        }
    }
}

/// Joins one sequencer to `shards` shards.
pub fn connect(shards: usize) -> io::Result<(SequencerEnd, Vec<ShardEnd>)> {
    let shared = Arc::new(BusState {
        sequencer_parked: CachePadded::default(),
        sequencer_stalled: CachePadded::default(),
        sequencer_alive_at: CachePadded::new(AtomicU64::new(Moment::NEVER.0)),
        wake_fd: eventfd(0, EventfdFlags::CLOEXEC)?,
        shards: (0..shards).map(|_| ShardSlot::new().into()).collect(),
    });
    let (stream, readers) = broadcast(shards);
    let end = |(index, stream)| {
        let (submit, submissions) = bounded(SUBMISSION_GROUPS);
        (
            ShardQueue { first: None, rest: submissions },
            ShardEnd { shared: shared.clone(), index, stream, submit, published_at: None },
        )
    };
    let (submissions, ends) = readers.into_iter().enumerate().map(end).unzip();
    Ok((SequencerEnd { shared, stream, kept_bytes: 0, submissions, rules_zxid: Zxid::ZERO }, ends))
}

pub struct SequencerEnd {
    shared: Arc<BusState>,
    /// Publishing must never block, so `is_backed_up` is what bounds it.
    stream: Writer<Published>,
    kept_bytes: usize,
    /// By shard.
    submissions: Vec<ShardQueue>,
    /// That of the last view.
    rules_zxid: Zxid,
}

impl SequencerEnd {
    /// Never blocks. All shards have the batch at once: a client that has heard of a write from one shard
    /// finds it on any other.
    pub fn publish(&mut self, batch: Batch, now: Instant) {
        let addressed = self.addressed_by(&batch);
        self.kept_bytes += batch.memory_len();
        self.stream.release(Published { batch, at: now, addressed });
        fence(SeqCst);
        let Published { batch, addressed, .. } = self.stream.newest().expect("a batch was just released");
        let bits = LazyCell::new(|| bits_of_events(batch));
        for (index, shard) in self.shared.shards.iter().enumerate() {
            let is_concerned = match shard.sleep.load(Acquire) {
                RUNNING => false,
                _ if addressed[index] || self.keeps_much_alive(index) => true,
                PARKED_NO_WATCHES => false,
                _ => bits.as_ref().is_none_or(|bits| bits.iter().any(|&bit| shard.may_watch(bit))),
            };
            if is_concerned {
                shard.wake();
            }
        }
        self.free_taken();
    }

    fn addressed_by(&mut self, batch: &Batch) -> Box<[bool]> {
        let mut addressed = vec![false; self.submissions.len()].into_boxed_slice();
        for item in &batch.items {
            match item {
                Item::Reply { conn, .. }
                | Item::Connected { conn, .. }
                | Item::Expired { conn }
                | Item::WrongPassword { conn, .. }
                | Item::Close { conn, .. } => addressed[usize::from(conn.shard)] = true,
                Item::Proven(proof) => addressed[usize::from(proof.shard)] = true,
                Item::ServingState(_) => addressed.fill(true),
                Item::DeletedEphemerals { .. } => addressed[0] = true,
                Item::View(view) if view.rules_zxid() != self.rules_zxid => {
                    self.rules_zxid = view.rules_zxid();
                    addressed.fill(true);
                }
                Item::View(_) | Item::Event { .. } => {}
            }
        }
        addressed
    }

    fn keeps_much_alive(&self, shard: usize) -> bool {
        let lag = self.stream.lag_of(shard);
        lag >= PARKED_LAG_MAX.batches || lag == self.stream.kept() && self.kept_bytes >= PARKED_LAG_MAX.bytes
    }

    fn free_taken(&mut self) {
        while let Some(Published { batch, .. }) = self.stream.pop_taken() {
            self.kept_bytes -= batch.memory_len();
        }
    }

    /// For a member of an ensemble, whose sessions others may expire while this thread is stuck.
    pub fn report_alive(&self, now: Moment) {
        self.shared.sequencer_alive_at.store(now.0, Relaxed);
    }

    /// The oldest group, so that a busy shard's reports of live sessions wait no longer than other work.
    pub fn try_receive(&mut self) -> Option<SubmissionGroup> {
        let waiting = self.submissions.iter_mut().filter_map(|queue| Some((queue.first_sent_at()?, queue)));
        waiting.min_by_key(|&(sent_at, _)| sent_at)?.1.first.take()
    }

    pub fn has_submissions(&self) -> bool {
        self.submissions.iter().any(|queue| queue.first.is_some() || !queue.rest.is_empty())
    }

    /// Whether some shard is so far behind that no more work should be taken for now.
    pub fn is_backed_up(&mut self) -> bool {
        self.free_taken();
        self.stream.kept() >= BACKED_UP.batches || self.kept_bytes >= BACKED_UP.bytes
    }

    /// Returns whether the sequencer may sleep on [`Self::wake_fd`]. It may not while submissions
    /// wait, unless it is backed up; then it is woken as shards catch up.
    pub fn announce_parking(&mut self) -> bool {
        let stalled = self.is_backed_up();
        if self.shared.sequencer_stalled.load(Relaxed) != stalled {
            self.shared.sequencer_stalled.store(stalled, Relaxed);
        }
        self.shared.sequencer_parked.store(true, Relaxed);
        fence(SeqCst);
        if stalled {
            // A parked shard may hold most of the kept bytes without being the furthest behind.
            let shards = self.shared.shards.iter().enumerate();
            shards.filter(|&(index, _)| self.stream.lag_of(index) > 0).for_each(|(_, shard)| shard.wake());
        }
        let may_park = if stalled { self.is_backed_up() } else { !self.has_submissions() };
        if !may_park {
            self.unparked();
        }
        may_park
    }

    pub fn unparked(&self) {
        self.shared.sequencer_parked.store(false, Relaxed);
    }

    /// A blocking eventfd, for the ring to wait on.
    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.shared.wake_fd.as_fd()
    }

    pub fn waker(&self) -> SequencerWaker {
        SequencerWaker(self.shared.clone())
    }
}

/// `None` if there are too many.
fn bits_of_events(batch: &Batch) -> Option<Vec<WatchBit>> {
    let mut bits = Vec::new();
    let mut bytes_left = batch.slices.is_empty().then_some(FILTERED_BYTES_MAX)?;
    for item in &batch.items {
        if let Item::Event { path, .. } = item {
            bytes_left = bytes_left.checked_sub(path.len())?;
            bits.extend(bits_of_event(&batch.bytes[path.clone()]));
        }
    }
    Some(bits)
}

/// Wakes the sequencer if it is parked. Queue the work first; the sequencer must look at that queue
/// again after [`SequencerEnd::announce_parking`].
#[derive(Clone)]
pub struct SequencerWaker(Arc<BusState>);

impl SequencerWaker {
    pub fn wake(&self) {
        self.0.wake_sequencer();
    }
}

pub struct ShardEnd {
    shared: Arc<BusState>,
    index: usize,
    stream: Reader<Published>,
    submit: Sender<SubmissionGroup>,
    published_at: Option<Instant>,
}

impl ShardEnd {
    /// `Moment::NEVER` on a standalone server.
    pub fn sequencer_alive_at(&self) -> Moment {
        Moment(self.shared.sequencer_alive_at.load(Relaxed))
    }

    fn state(&self) -> &ShardSlot {
        &self.shared.shards[self.index]
    }

    /// Hands over every batch released so far, and returns whether there were any. With none, this is one load.
    #[inline]
    pub fn catch_up(&mut self, apply: impl FnOnce(&mut dyn Iterator<Item = &Batch>)) -> bool {
        let has_taken = self.stream.take(|released| {
            apply(&mut released.map(|Published { batch, at, addressed }| {
                self.published_at = self.published_at.or(addressed[self.index].then_some(*at));
                batch
            }));
        });
        if has_taken {
            fence(SeqCst);
            if self.shared.sequencer_stalled.load(Relaxed) {
                self.shared.wake_sequencer();
            }
        }
        has_taken
    }

    /// When the oldest batch for this shard was published, of those taken since the last call.
    #[inline]
    pub fn take_published_at(&mut self) -> Option<Instant> {
        self.published_at.take()
    }

    /// Gives the submissions back if the sequencer has too many waiting, or has stopped.
    pub fn submit(&self, submissions: Vec<Submission>) -> Result<(), Vec<Submission>> {
        self.submit
            .try_send(SubmissionGroup { submissions, sent_at: Instant::now() })
            .map_err(|refused| refused.into_inner().submissions)?;
        self.shared.wake_sequencer();
        Ok(())
    }

    /// Brings a word of the watch filter up to date, which must be done before the shard parks.
    pub fn set_watched(&self, index: usize, word: u64) {
        self.state().watched[index].store(word, Relaxed);
    }

    /// Returns whether the shard may sleep until `waker`, which must be the same each time, is woken.
    /// Batches are left to gather unless they are addressed to it, or it `wants_events` and may watch theirs.
    pub fn announce_parking(&self, waker: &task::Waker, wants_events: bool) -> bool {
        self.state().waker.get_or_init(|| waker.clone());
        self.state().sleep.store(if wants_events { PARKED } else { PARKED_NO_WATCHES }, Release);
        fence(SeqCst);
        !self.stream.is_behind()
    }

    pub fn unparked(&self) {
        self.state().sleep.store(RUNNING, Relaxed);
    }

    pub fn waker(&self) -> ShardWaker {
        ShardWaker { shared: self.shared.clone(), index: self.index }
    }
}

/// As [`SequencerWaker`], for one shard.
#[derive(Clone)]
pub struct ShardWaker {
    shared: Arc<BusState>,
    index: usize,
}

impl ShardWaker {
    pub fn wake(&self) {
        fence(SeqCst);
        self.shared.shards[self.index].wake();
    }

    /// Also signals a shard that is thought to be running, since its executor may have fallen asleep
    /// with a round still to run.
    pub fn wake_even_if_running(&self) {
        self.shared.shards[self.index].waker.get().into_iter().for_each(task::Waker::wake_by_ref);
    }
}
