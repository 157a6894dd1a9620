//! Requests that are taken and unanswered. Only [`InFlight`] adds to a connection's queue or takes from it,
//! so the shard's load is always the sum over its connections.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use proto::time::Moment;
use proto::{ErrorCode, OpCode};
use state::acl::Identities;

use crate::client_limits::ReservedEphemerals;
use crate::limits::Load;
use crate::set_watches::WatchRestore;

/// What a reply needs of its request.
#[derive(Clone, Copy)]
pub struct RequestHead {
    pub xid: i32,
    pub opcode: OpCode,
    pub received_at: Moment,
}

pub struct QueuedRequest {
    pub head: RequestHead,
    pub len: usize,
    /// Whether it holds the memory that was reserved for a large frame.
    pub has_reservation: bool,
    pub work: Work,
}

pub enum Work {
    /// The replica answers it. A sync keeps the request, which is its reply too, and so does
    /// a write that is to be audited.
    Forwarded {
        request: Option<Bytes>,
        _ephemerals: Option<Box<ReservedEphemerals>>,
    },
    Read {
        body: Bytes,
        /// Those that it arrived with, if the connection's have changed since.
        identities: Option<Arc<Identities>>,
    },
    WatchRestore(Box<WatchRestore>),
    Refused(ErrorCode),
}

impl QueuedRequest {
    pub fn is_forwarded(&self) -> bool {
        matches!(self.work, Work::Forwarded { .. })
    }
}

/// One connection's, oldest first.
#[derive(Default)]
pub struct RequestQueue {
    requests: VecDeque<QueuedRequest>,
    /// The bytes of those that the shard will answer itself.
    local_bytes: usize,
    forwarded: usize,
}

impl RequestQueue {
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn local_bytes(&self) -> usize {
        self.local_bytes
    }

    pub fn has_forwarded(&self) -> bool {
        self.forwarded > 0
    }

    pub fn front(&self) -> Option<&QueuedRequest> {
        self.requests.front()
    }

    pub fn back(&self) -> Option<&QueuedRequest> {
        self.requests.back()
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueuedRequest> {
        self.requests.iter()
    }

    /// The oldest request, if it is a setWatches.
    pub fn restore_in_front(&mut self) -> Option<&mut WatchRestore> {
        match &mut self.requests.front_mut()?.work {
            Work::WatchRestore(restore) => Some(restore),
            _ => None,
        }
    }

    /// The connection's identities are about to change. Reads that are waiting keep these.
    pub fn pin_identities(&mut self, current: &Arc<Identities>) {
        for queued in self.requests.iter_mut().rev() {
            match &mut queued.work {
                Work::Read { identities: Some(_), .. } => break,
                Work::Read { identities, .. } => *identities = Some(current.clone()),
                _ => {}
            }
        }
    }

    pub fn free_if_empty(&mut self) {
        if self.is_empty() {
            self.requests = VecDeque::new();
        }
    }
}

pub struct InFlight {
    requests: usize,
    here: Load,
    /// On the other shards.
    elsewhere: Load,
    large_request_threshold: Option<usize>,
}

impl InFlight {
    pub fn new(large_request_threshold: Option<usize>) -> Self {
        Self { requests: 0, here: Load::default(), elsewhere: Load::default(), large_request_threshold }
    }

    pub fn requests(&self) -> usize {
        self.requests
    }

    pub fn here(&self) -> Load {
        self.here
    }

    #[inline]
    pub fn on_server(&self) -> Load {
        self.here + self.elsewhere
    }

    pub fn set_elsewhere(&mut self, load: Load) {
        self.elsewhere = load;
    }

    pub fn counts_as_large(&self, len: usize) -> bool {
        self.large_request_threshold.is_some_and(|threshold| len > threshold)
    }

    #[inline]
    pub fn push(&mut self, queue: &mut RequestQueue, queued: QueuedRequest) {
        self.count(queue, &queued);
        queue.requests.push_back(queued);
    }

    /// Undoes a `pop`.
    pub fn put_back(&mut self, queue: &mut RequestQueue, queued: QueuedRequest) {
        self.count(queue, &queued);
        queue.requests.push_front(queued);
    }

    #[inline]
    fn count(&mut self, queue: &mut RequestQueue, queued: &QueuedRequest) {
        let load = self.load_of(queued);
        self.here = self.here + load;
        self.requests += 1;
        queue.local_bytes += queued.len - load.bytes;
        queue.forwarded += load.writes;
    }

    #[inline]
    pub fn pop(&mut self, queue: &mut RequestQueue) -> Option<QueuedRequest> {
        let queued = queue.requests.pop_front()?;
        let load = self.load_of(&queued);
        self.here = self.here - load;
        self.requests -= 1;
        queue.local_bytes -= queued.len - load.bytes;
        queue.forwarded -= load.writes;
        Some(queued)
    }

    fn load_of(&self, queued: &QueuedRequest) -> Load {
        Load {
            writes: queued.is_forwarded().into(),
            bytes: if queued.is_forwarded() { queued.len } else { 0 },
            large_bytes: if self.counts_as_large(queued.len) { queued.len } else { 0 },
        }
    }
}
