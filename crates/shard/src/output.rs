//! A connection's unsent bytes.

use std::collections::VecDeque;

use bytes::Bytes;
use proto::read::ReplyHeader;

/// Pieces shorter than this are gathered into one send.
const GATHER: usize = 128 << 10;
const SPARE_BUFFERS: usize = 32;
const SPARE_CAPACITY: usize = 512 << 10;

/// Replies are written into `own`. Large values are not copied there, but spliced in as it is sent.
#[derive(Default)]
pub struct Output {
    own: Vec<u8>,
    /// How much of `own` has been sent.
    sent: usize,
    /// Each value with the offset in `own` that it goes before.
    splices: VecDeque<(usize, Bytes)>,
    shared_len: usize,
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
        self.own.len() - self.sent + self.shared_len
    }

    /// Memory that is held for this connection alone.
    pub fn own_len(&self) -> usize {
        self.own.len()
    }

    pub fn shared_len(&self) -> usize {
        self.shared_len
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

    pub fn splice(&mut self, value: Bytes) {
        self.shared_len += value.len();
        self.splices.push_back((self.own.len(), value));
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

    pub fn truncate(&mut self, mark: Mark) {
        self.own.truncate(mark.own);
        self.shared_len -= self.splices.drain(mark.splices..).map(|(_, value)| value.len()).sum::<usize>();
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

    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let last = self.splices.back().map_or(self.sent, |(at, _)| *at);
        let mut from = self.sent;
        self.splices
            .iter()
            .flat_map(move |(at, value)| [&self.own[std::mem::replace(&mut from, *at)..*at], &value[..]])
            .chain([&self.own[last..]])
            .filter(|piece| !piece.is_empty())
    }

    fn front<'a>(&'a self, gathered: &'a mut Vec<u8>) -> &'a [u8] {
        if self.splices.is_empty() {
            return &self.own[self.sent..];
        }
        gathered.clear();
        for piece in self.pieces() {
            if gathered.is_empty() && piece.len() >= GATHER {
                return piece;
            }
            gathered.extend_from_slice(&piece[..piece.len().min(GATHER - gathered.len())]);
            if gathered.len() == GATHER {
                break;
            }
        }
        gathered
    }

    fn advance(&mut self, mut len: usize) {
        while let Some((at, value)) = self.splices.front_mut() {
            let from_own = len.min(*at - self.sent);
            let from_value = (len - from_own).min(value.len());
            self.sent += from_own;
            self.shared_len -= from_value;
            len -= from_own + from_value;
            if from_value < value.len() {
                return bytes::Buf::advance(value, from_value);
            }
            self.splices.pop_front();
        }
        self.sent += len;
    }

    /// Gives up the buffer once half of it is idle, keeping a copy of what is still to be sent.
    fn release(&mut self, buffers: &mut Buffers) {
        let rest = &self.own[self.sent..];
        if rest.len() * 2 >= self.own.capacity() {
            return;
        }
        let rest = rest.to_vec();
        let mut buffer = std::mem::replace(&mut self.own, rest);
        self.splices.iter_mut().for_each(|(at, _)| *at -= self.sent);
        self.splices.shrink_to_fit();
        self.sent = 0;
        if buffers.spare.len() < SPARE_BUFFERS && buffer.capacity() <= SPARE_CAPACITY {
            buffer.clear();
            buffers.spare.push(buffer);
        }
    }
}
