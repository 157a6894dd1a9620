//! Unsent bytes of a connection.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use proto::read::ReplyHeader;

use crate::shared::{ByteTotal, EventChunk, LogPosition, LoggedEvent, SharedValue};

/// Pieces shorter than this are gathered into one send.
const GATHER: usize = 128 << 10;

const SPARE_BUFFERS: usize = 32;

const SPARE_CAPACITY: usize = 512 << 10;

/// Replies are written into `own`. Shared bytes are not copied there, but spliced in as it is sent.
#[derive(Default)]
pub struct Output {
    own: Vec<u8>,
    /// How much of `own` has been sent.
    sent: usize,
    splices: VecDeque<Splice>,
    /// What is unsent of all splices, and of those that are events.
    spliced_len: usize,
    events_len: usize,
}

struct Splice {
    /// The offset in `own` that it goes before.
    at: usize,
    source: SpliceSource,
    /// What is unsent of the source.
    range: Range<usize>,
}

enum SpliceSource {
    Value(Rc<SharedValue>),
    Events(Rc<EventChunk>),
}

/// Where a reply's body begins. Good until the next flush.
#[derive(Clone, Copy)]
pub struct Mark {
    own: usize,
    splices: usize,
    len: usize,
}

/// A shard's buffers. A connection borrows one only while it has something to send.
#[derive(Default)]
pub struct Buffers {
    spare: Vec<Vec<u8>>,
    gathered: Vec<u8>,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.own.len() - self.sent + self.spliced_len
    }

    /// The memory that its unread events would take if no other connection shared them.
    pub fn event_backlog(&self) -> usize {
        if self.events_len == 0 { 0 } else { self.events_len + self.positions_len() }
    }

    pub fn log_positions(&mut self) -> impl Iterator<Item = LogPosition<'_>> {
        self.splices.iter_mut().filter_map(|Splice { source, range, .. }| match source {
            SpliceSource::Events(chunk) => Some(LogPosition { chunk, range }),
            SpliceSource::Value(_) => None,
        })
    }

    /// After the log was compacted, events may follow one another that did not before.
    pub fn join_positions(&mut self) {
        for splice in std::mem::take(&mut self.splices) {
            self.push_joined(splice);
        }
    }

    /// Without the events that wait in the shard's log, which the client has not asked for now.
    #[inline]
    pub fn replies_len(&self) -> usize {
        self.len() - self.events_len
    }

    /// Memory that is held for this connection alone.
    pub fn own_len(&self) -> usize {
        self.own.len()
    }

    /// The memory that its places in shared bytes take.
    pub fn positions_len(&self) -> usize {
        self.splices.len() * size_of::<Splice>()
    }

    #[inline]
    pub fn borrow_from(&mut self, buffers: &mut Buffers) -> &mut Vec<u8> {
        if self.own.capacity() == 0 {
            self.own = buffers.spare.pop().unwrap_or_default();
        }
        &mut self.own
    }

    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.own
    }

    pub fn splice(&mut self, value: Rc<SharedValue>) {
        let range = 0..value.bytes().len();
        self.spliced_len += range.len();
        self.splices.push_back(Splice { at: self.own.len(), source: SpliceSource::Value(value), range });
    }

    pub fn splice_event(&mut self, event: &LoggedEvent) {
        self.spliced_len += event.range.len();
        self.events_len += event.range.len();
        let source = SpliceSource::Events(event.chunk.clone());
        self.push_joined(Splice { at: self.own.len(), source, range: event.range.clone() });
    }

    /// Events that follow one another in the log take one position.
    fn push_joined(&mut self, next: Splice) {
        match (self.splices.back_mut(), &next.source) {
            (
                Some(Splice { at, source: SpliceSource::Events(chunk), range }),
                SpliceSource::Events(next_chunk),
            ) if *at == next.at && range.end == next.range.start && Rc::ptr_eq(chunk, next_chunk) => {
                range.end = next.range.end
            }
            _ => self.splices.push_back(next),
        }
    }

    /// None of `later` may have been sent.
    pub fn append(&mut self, later: Self) {
        let shift = self.own.len();
        self.own.extend_from_slice(&later.own);
        self.splices
            .extend(later.splices.into_iter().map(|splice| Splice { at: splice.at + shift, ..splice }));
        self.spliced_len += later.spliced_len;
        self.events_len += later.events_len;
    }

    /// As `append`, but the own bytes of `later` become shared ones, which count in `total`. It may have no events.
    pub fn append_as_shared(&mut self, mut later: Self, total: &ByteTotal) {
        self.spliced_len += later.len();
        later.own.shrink_to_fit();
        let (at, mut from) = (self.own.len(), 0);
        let own = SharedValue::new(later.own.into(), total);
        let mut own_until = |end: usize| {
            let range = std::mem::replace(&mut from, end)..end;
            (!range.is_empty()).then(|| Splice { at, source: SpliceSource::Value(own.clone()), range })
        };
        for splice in later.splices {
            self.splices.extend(own_until(splice.at));
            self.splices.push_back(Splice { at, ..splice });
        }
        self.splices.extend(own_until(own.bytes().len()));
    }

    /// Leaves room for a header, which `end_reply` fills.
    #[inline]
    pub fn begin_reply(&mut self, buffers: &mut Buffers) -> Mark {
        self.borrow_from(buffers).extend_from_slice(&[0; ReplyHeader::FRAMED_LEN]);
        self.mark()
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { own: self.own.len(), splices: self.splices.len(), len: self.len() }
    }

    /// Returns the length of the frame, without its prefix.
    #[inline]
    pub fn end_reply(&mut self, body: Mark, header: ReplyHeader) -> usize {
        let body_len = self.len() - body.len;
        self.own[body.own - ReplyHeader::FRAMED_LEN..body.own].copy_from_slice(&header.framed(body_len));
        body_len + ReplyHeader::FRAMED_LEN - 4
    }

    /// No event may have been added since the mark.
    pub fn truncate(&mut self, mark: Mark) {
        self.own.truncate(mark.own);
        self.spliced_len -=
            self.splices.drain(mark.splices..).map(|splice| splice.range.len()).sum::<usize>();
    }

    /// Takes back all from `begin_reply` on.
    pub fn cancel_reply(&mut self, body: Mark) {
        self.truncate(Mark { own: body.own - ReplyHeader::FRAMED_LEN, ..body });
    }

    /// Offers bytes to `send` until none are left or it takes none. Returns how many it took.
    pub fn flush(&mut self, buffers: &mut Buffers, mut send: impl FnMut(&[u8]) -> usize) -> usize {
        let before = self.len();
        while self.len() > 0 {
            match send(self.front(&mut buffers.gathered)) {
                0 => break,
                taken => self.advance(taken),
            }
        }
        self.release(buffers);
        before - self.len()
    }

    fn front<'a>(&'a self, gathered: &'a mut Vec<u8>) -> &'a [u8] {
        match self.splices.front() {
            None => return &self.own[self.sent..],
            Some(first) if first.at - self.sent >= GATHER => return &self.own[self.sent..first.at],
            Some(Splice { at, source: SpliceSource::Value(value), range })
                if *at == self.sent && range.len() >= GATHER =>
            {
                return &value.bytes()[range.clone()];
            }
            Some(_) => {}
        }
        gathered.clear();
        let mut gather = |piece: &[u8]| {
            gathered.extend_from_slice(&piece[..piece.len().min(GATHER - gathered.len())]);
            gathered.len() < GATHER
        };
        let mut from = self.sent;
        let has_room = self.splices.iter().all(|Splice { at, source, range }| {
            gather(&self.own[std::mem::replace(&mut from, *at)..*at])
                && match source {
                    SpliceSource::Value(value) => gather(&value.bytes()[range.clone()]),
                    SpliceSource::Events(chunk) => gather(&chunk.bytes()[range.clone()]),
                }
        });
        if has_room {
            gather(&self.own[from..]);
        }
        gathered
    }

    fn advance(&mut self, mut len: usize) {
        while let Some(splice) = self.splices.front_mut() {
            let from_own = len.min(splice.at - self.sent);
            let from_splice = (len - from_own).min(splice.range.len());
            self.sent += from_own;
            self.spliced_len -= from_splice;
            if matches!(splice.source, SpliceSource::Events(_)) {
                self.events_len -= from_splice;
            }
            splice.range.start += from_splice;
            len -= from_own + from_splice;
            if !splice.range.is_empty() {
                return;
            }
            self.splices.pop_front();
        }
        self.sent += len;
    }

    /// Gives up the buffer once half of it is idle, keeping a copy of what is still to be sent.
    fn release(&mut self, buffers: &mut Buffers) {
        if self.splices.len() * 4 < self.splices.capacity() {
            self.splices.shrink_to_fit();
        }
        let rest = &self.own[self.sent..];
        if rest.len() * 2 >= self.own.capacity() {
            return;
        }
        let rest = rest.to_vec();
        let mut buffer = std::mem::replace(&mut self.own, rest);
        self.splices.iter_mut().for_each(|splice| splice.at -= self.sent);
        self.sent = 0;
        if buffers.spare.len() < SPARE_BUFFERS && buffer.capacity() <= SPARE_CAPACITY {
            buffer.clear();
            buffers.spare.push(buffer);
        }
    }
}
