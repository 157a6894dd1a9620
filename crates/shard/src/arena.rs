//! Copies of the requests that go to the sequencer. Short ones share an allocation.

use bytes::{Bytes, BytesMut};

const BLOCK_LEN: usize = 64 << 10;

#[derive(Default)]
pub struct Arena(BytesMut);

impl Arena {
    #[inline]
    pub fn keep(&mut self, bytes: &[u8]) -> Bytes {
        if bytes.len() > BLOCK_LEN / 8 {
            return Bytes::copy_from_slice(bytes);
        }
        if self.0.capacity() < bytes.len() {
            self.0.reserve(BLOCK_LEN);
        }
        self.0.extend_from_slice(bytes);
        self.0.split().freeze()
    }
}
