//! Bytes that several connections may be sending. Each is kept, and counted, once for the shard.

use std::cell::{Cell, Ref, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};

use ahash::AHashMap;
use bytes::Bytes;

const EVENT_CHUNK_LEN: usize = 64 << 10;

/// The sum of the [`CountedBytes`] that have been made from it and still live.
#[derive(Clone, Default)]
pub struct ByteTotal(Rc<Cell<usize>>);

pub struct CountedBytes {
    total: ByteTotal,
    len: usize,
}

impl ByteTotal {
    #[inline]
    pub fn get(&self) -> usize {
        self.0.get()
    }

    pub fn count(&self, len: usize) -> CountedBytes {
        self.0.set(self.get() + len);
        CountedBytes { total: self.clone(), len }
    }
}

impl Drop for CountedBytes {
    fn drop(&mut self) {
        self.total.0.set(self.total.get() - self.len);
    }
}

/// A znode's data, or an encoded list.
pub struct SharedValue {
    bytes: Bytes,
    _counted: CountedBytes,
}

impl SharedValue {
    pub fn new(bytes: Bytes, total: &ByteTotal) -> Rc<Self> {
        Rc::new(Self { _counted: total.count(bytes.len()), bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// The znodes' data that is in some connection's output.
pub struct SharedData {
    by_address: AHashMap<usize, Weak<SharedValue>>,
    /// Entries of values that have been sent are removed when there are this many in all.
    prune_at: usize,
    total: ByteTotal,
}

impl SharedData {
    pub fn new(total: ByteTotal) -> Self {
        Self { by_address: AHashMap::new(), prune_at: 0, total }
    }

    /// No other data can have the address of a value that still lives.
    pub fn find(&self, data: &Bytes) -> Option<Rc<SharedValue>> {
        self.by_address.get(&data.as_ptr().addr())?.upgrade()
    }

    pub fn add(&mut self, data: &Bytes) -> Rc<SharedValue> {
        if self.by_address.len() >= self.prune_at {
            self.by_address.retain(|_, value| value.strong_count() > 0);
            self.prune_at = 2 * self.by_address.len() + 64;
            self.by_address.shrink_to(self.prune_at);
        }
        let value = SharedValue::new(data.clone(), &self.total);
        self.by_address.insert(data.as_ptr().addr(), Rc::downgrade(&value));
        value
    }
}

/// Encoded events, in order. It is freed when the last connection has sent its part.
pub struct EventChunk {
    number: u64,
    bytes: RefCell<Vec<u8>>,
    _counted: CountedBytes,
}

impl EventChunk {
    pub fn bytes(&self) -> Ref<'_, Vec<u8>> {
        self.bytes.borrow()
    }
}

#[derive(Clone)]
pub struct LoggedEvent {
    pub chunk: Rc<EventChunk>,
    pub range: Range<usize>,
}

/// Where some unread events of a connection are.
pub struct LogPosition<'a> {
    pub chunk: &'a mut Rc<EventChunk>,
    pub range: &'a mut Range<usize>,
}

/// The events that wait for connections which are behind.
pub struct EventLog {
    newest: Weak<EventChunk>,
    chunks_made: u64,
    total: ByteTotal,
}

impl EventLog {
    pub fn new(total: ByteTotal) -> Self {
        Self { newest: Weak::new(), chunks_made: 0, total }
    }

    /// `encode` writes at most `len_max` bytes.
    pub fn append(&mut self, len_max: usize, encode: impl FnOnce(&mut Vec<u8>)) -> LoggedEvent {
        let has_room = |chunk: &Rc<EventChunk>| chunk.bytes().len() + len_max <= EVENT_CHUNK_LEN;
        let chunk = self.newest.upgrade().filter(has_room).unwrap_or_else(|| {
            let capacity = len_max.max(EVENT_CHUNK_LEN);
            self.chunks_made += 1;
            Rc::new(EventChunk {
                number: self.chunks_made,
                bytes: Vec::with_capacity(capacity).into(),
                _counted: self.total.count(capacity),
            })
        });
        self.newest = Rc::downgrade(&chunk);
        let start = chunk.bytes().len();
        encode(&mut chunk.bytes.borrow_mut());
        let range = start..chunk.bytes().len();
        LoggedEvent { chunk, range }
    }

    /// Moves the events that are still unread out of chunks that hold many others, so that a
    /// watcher keeps only its own events alive. `unread` must have every position in the log.
    pub fn compact(&mut self, mut unread: Vec<LogPosition<'_>>) {
        self.newest = Weak::new();
        unread.sort_unstable_by_key(|position| (position.chunk.number, position.range.start));
        for positions in unread.chunk_by_mut(|a, b| Rc::ptr_eq(a.chunk, b.chunk)) {
            let old = positions[0].chunk.clone();
            let runs = runs_of(positions);
            let unread_len: usize = runs.iter().map(Range::len).sum();
            if unread_len >= old.bytes().capacity() / 8 * 7 {
                continue;
            }
            let mut positions = positions.iter_mut().peekable();
            for run in runs {
                let moved = self.append(run.len(), |out| out.extend_from_slice(&old.bytes()[run.clone()]));
                while let Some(position) = positions.next_if(|position| position.range.start < run.end) {
                    let start = moved.range.start + position.range.start - run.start;
                    *position.range = start..start + position.range.len();
                    *position.chunk = moved.chunk.clone();
                }
            }
        }
    }
}

/// The ranges that the positions cover together. The positions are in one chunk, and sorted.
fn runs_of(positions: &[LogPosition<'_>]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for LogPosition { range, .. } in positions {
        match runs.last_mut() {
            Some(run) if range.start <= run.end => run.end = run.end.max(range.end),
            _ => runs.push(range.start..range.end),
        }
    }
    runs
}
