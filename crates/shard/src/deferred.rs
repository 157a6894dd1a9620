//! Reads whose place in a connection's output is fixed, but whose replies are not written yet.
//!
//! Such a read has set its watch and keeps its view, so the client cannot tell that it waited. It waits
//! because its reply is long to make, or because there is no room and a later write of the same
//! connection will not wait.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use state::acl::Identities;
use state::tree::TreeView;

use crate::long_multi_read::LongMultiRead;
use crate::memory_budget::BufferedBytes;
use crate::output::Output;
use crate::request_queue::RequestHead;
use crate::scans::Scan;
use crate::shared::LogPosition;

pub struct DeferredRead {
    pub view: Rc<TreeView>,
    pub head: RequestHead,
    pub body: Bytes,
    pub who: Arc<Identities>,
    /// What its reply needs, as far as is known.
    pub scans: Vec<Rc<Scan>>,
    /// How many at the front of those are known to be done.
    pub scans_done: usize,
    pub multi: Option<Box<LongMultiRead>>,
}

struct DeferredEntry {
    read: DeferredRead,
    /// The output between its reply and that of the next deferred read.
    after: Output,
}

impl DeferredEntry {
    fn buffered(&self) -> BufferedBytes {
        let input = size_of::<Self>() + self.read.body.len() + self.after.own_len();
        BufferedBytes { input, output: 0, positions: self.after.positions_len() }
    }
}

/// One connection's, oldest first. They all come after what it can send now.
#[derive(Default)]
pub struct DeferredReads {
    entries: VecDeque<DeferredEntry>,
    /// Of all but the last, whose output still grows.
    settled: BufferedBytes,
}

impl DeferredReads {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn buffered(&self) -> BufferedBytes {
        self.entries.back().map_or(self.settled, |last| self.settled + last.buffered())
    }

    pub fn event_backlog(&self) -> usize {
        self.entries.iter().map(|entry| entry.after.event_backlog()).sum()
    }

    pub fn log_positions(&mut self) -> impl Iterator<Item = LogPosition<'_>> {
        self.entries.iter_mut().flat_map(|entry| entry.after.log_positions())
    }

    pub fn join_positions(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.after.join_positions());
        let all_but_last = self.entries.iter().rev().skip(1);
        self.settled = all_but_last.fold(BufferedBytes::default(), |sum, entry| sum + entry.buffered());
    }

    /// Whether the oldest read's reply is being made.
    pub fn has_begun_reply(&self) -> bool {
        self.entries.front().is_some_and(|entry| !entry.read.scans.is_empty()) || self.has_begun_long_multi()
    }

    pub fn has_begun_long_multi(&self) -> bool {
        self.entries
            .front()
            .and_then(|entry| entry.read.multi.as_ref())
            .is_some_and(|multi| multi.has_begun())
    }

    /// Where the connection's next reply or event goes.
    #[inline]
    pub fn end_of<'a>(&'a mut self, sendable: &'a mut Output) -> &'a mut Output {
        self.entries.back_mut().map_or(sendable, |last| &mut last.after)
    }

    pub fn push(&mut self, read: DeferredRead) {
        self.settled = self.buffered();
        self.entries.push_back(DeferredEntry { read, after: Output::default() });
    }

    pub fn oldest(&mut self) -> Option<&mut DeferredRead> {
        self.entries.front_mut().map(|entry| &mut entry.read)
    }

    /// The reply to the oldest read is in `sendable`. What waited behind that reply joins it.
    pub fn finish_oldest(&mut self, sendable: &mut Output) {
        let entry = self.entries.pop_front().expect("a read is deferred");
        if self.is_empty() {
            *self = Self::default();
        } else {
            self.settled = self.settled - entry.buffered();
        }
        sendable.append(entry.after);
    }
}
