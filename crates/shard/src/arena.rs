//! Requests that outlast their input. Short ones share an allocation, and very long ones are not copied.

use bytes::{Bytes, BytesMut};

use crate::limits::UNCOPIED_FRAME;

const BLOCK_LEN: usize = 64 << 10;

#[derive(Default)]
pub struct Arena {
    block: BytesMut,
    /// The input that is being served, if it is too long to copy.
    pub input: Bytes,
}

impl Arena {
    #[inline]
    pub fn keep(&mut self, bytes: &[u8]) -> Bytes {
        if bytes.len() > BLOCK_LEN / 8 {
            return self.keep_apart(bytes);
        }
        if self.block.capacity() < bytes.len() {
            self.block.reserve(BLOCK_LEN);
        }
        self.block.extend_from_slice(bytes);
        self.block.split().freeze()
    }

    /// For a request that may be kept for long, and so must not keep others alive.
    pub fn keep_apart(&self, bytes: &[u8]) -> Bytes {
        match bytes.len() > UNCOPIED_FRAME && self.input.as_ptr_range().contains(&bytes.as_ptr()) {
            true => self.input.slice_ref(bytes),
            false => Bytes::copy_from_slice(bytes),
        }
    }
}
