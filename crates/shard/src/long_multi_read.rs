//! A multiRead of many parts is deferred, and answered a slice in each turn from the view that it had.
//!
//! A shard makes one such reply at a time, and that one never waits for room or for its client. Half-made replies
//! cannot be sent, so many of them would keep the budget full.

use std::mem;
use std::rc::Rc;

use proto::read::Read;
use proto::write::MultiHeader;
use proto::{DecodeError, ErrorCode, OpCode, Reader};

use crate::limits::REPLY_LIMIT;
use crate::output::Output;
use crate::reads::{ReadHandler, Unanswered};
use crate::shared::ByteTotal;

pub const SLICE_PARTS: usize = 512;

/// A shard's. The multiRead that has begun holds a reference.
pub struct LongMultiReads(Rc<ByteTotal>);

impl LongMultiReads {
    pub fn new(total: ByteTotal) -> Self {
        Self(Rc::new(total))
    }

    fn has_one_begun(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }
}

#[derive(Default)]
pub struct LongMultiRead {
    /// Where the reply counts, once it has begun.
    total: Option<Rc<ByteTotal>>,
    /// How much of the request has been answered.
    answered_len: usize,
    copied_len: usize,
    /// All in shared bytes, which join the connection's output without a copy.
    reply: Output,
}

impl LongMultiRead {
    /// As `Read::decode`, but of a long multiRead only as many parts as show that it is long.
    #[inline]
    pub fn decode_start(opcode: OpCode, body: &[u8]) -> Result<Read<'_>, DecodeError> {
        match opcode {
            OpCode::MultiRead => Read::decode_parts(&mut Reader::new(body), SLICE_PARTS + 1).map(Read::Multi),
            _ => Read::decode(opcode, body),
        }
    }

    pub fn is_needed_for(read: &Read<'_>) -> bool {
        matches!(read, Read::Multi(parts) if parts.len() > SLICE_PARTS)
    }

    pub fn has_begun(&self) -> bool {
        self.total.is_some()
    }

    /// The handler's output must be empty. Returns whether the reply is whole: that output then has its body.
    pub fn advance(
        &mut self,
        request: &[u8],
        all: &LongMultiReads,
        handler: &mut ReadHandler<'_>,
    ) -> Result<bool, Unanswered> {
        let total = match &self.total {
            Some(total) => total,
            None if all.has_one_begun() => return Ok(false),
            None if handler.has_room => self.total.insert(all.0.clone()),
            None => return Err(Unanswered::NoRoom),
        };
        let input = &mut Reader::new(&request[self.answered_len..]);
        let parts = Read::decode_parts(input, SLICE_PARTS)
            .map_err(|_| Unanswered::Error(ErrorCode::MarshallingError))?;
        handler.copied_len = self.copied_len;
        handler.put_parts(&parts)?;
        self.copied_len = handler.copied_len;
        self.answered_len = request.len() - input.rest().len();
        self.reply.append_as_shared(mem::take(handler.out), total);
        if self.reply.len() > REPLY_LIMIT {
            return Err(Unanswered::TooLong);
        }
        let is_last = parts.len() < SLICE_PARTS;
        if is_last {
            mem::swap(handler.out, &mut self.reply);
            MultiHeader::END.encode(handler.out.tail());
        }
        Ok(is_last)
    }
}
