//! What a few sockets have just brought, side by side in one buffer.
//!
//! Short requests are received, served and answered a group at a time, so that the kernel's code and
//! ours do not push each other out of the caches for each one.

use std::ops::Range;

use shard::RECEIVE_LEN;

const GROUP_SOCKETS: usize = 16;
/// A larger group would keep its writes from an idle sequencer, and a smaller one costs more segments and sends.
const GROUP_BYTES: usize = 16 << 10;

pub struct RecvBatch {
    buffer: Vec<u8>,
    /// By whose slot.
    spans: Vec<(usize, Range<usize>)>,
}

impl Default for RecvBatch {
    fn default() -> Self {
        Self { buffer: vec![0; GROUP_BYTES + RECEIVE_LEN], spans: Vec::new() }
    }
}

impl RecvBatch {
    fn end(&self) -> usize {
        self.spans.last().map_or(0, |(_, span)| span.end)
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.spans.len() >= GROUP_SOCKETS || self.end() >= GROUP_BYTES
    }

    /// At least [`RECEIVE_LEN`] long, unless the group is full.
    pub fn room(&mut self) -> &mut [u8] {
        let end = self.end();
        &mut self.buffer[end..]
    }

    /// This much of the room has been filled. Nothing at all means that the connection has ended.
    pub fn add(&mut self, slot: usize, len: usize) {
        self.spans.push((slot, self.end()..self.end() + len));
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (usize, &[u8])> {
        self.spans.iter().map(|(slot, span)| (*slot, &self.buffer[span.clone()]))
    }

    pub fn clear(&mut self) {
        self.spans.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_keeps_its_parts_apart_and_has_room_for_a_whole_receive_until_it_is_full() {
        let mut received = RecvBatch::default();
        let parts = [(7, vec![1; GROUP_BYTES - 1]), (0, Vec::new()), (3, vec![2; RECEIVE_LEN])];
        for (slot, bytes) in &parts {
            assert!(!received.is_full());
            received.room()[..bytes.len()].copy_from_slice(bytes);
            received.add(*slot, bytes.len());
        }
        assert!(received.is_full());
        assert!(received.iter().eq(parts.iter().map(|(slot, bytes)| (*slot, &bytes[..]))));
        received.clear();
        (0..GROUP_SOCKETS).for_each(|slot| received.add(slot, 1));
        assert!(received.is_full());
    }
}
