//! The memory in which a leader encodes its txns. Short ones share an allocation.

use bytes::{Bytes, BytesMut};
use proto::txn::Txn;

const BLOCK_LEN: usize = 64 * 1024;
/// A txn up to this long is sure to fit the block that it begins in.
const RESERVE: usize = 2048;

#[derive(Default)]
pub(crate) struct TxnArena(BytesMut);

impl TxnArena {
    /// Encodes a txn that has no digest yet. Returns the length that it will have with one.
    #[inline]
    pub fn begin(&mut self, txn: &Txn<'_>) -> usize {
        if self.0.capacity() < RESERVE {
            self.0 = BytesMut::with_capacity(BLOCK_LEN);
        }
        txn.encode(&mut self.0);
        self.0.len() + Txn::DIGEST_LEN
    }

    pub fn abandon(&mut self) {
        self.0 = BytesMut::new();
    }

    /// Adds the digest, if the txn has one by now.
    #[inline]
    pub fn finish(&mut self, txn: &Txn<'_>) -> Bytes {
        let is_short = self.0.len() + Txn::DIGEST_LEN <= RESERVE;
        txn.encode_digest(&mut self.0);
        if is_short {
            return self.0.split().freeze();
        }
        // The block may have doubled for it, and the limits on kept txns count only their lengths.
        let exact = Bytes::copy_from_slice(&self.0);
        self.0.clear();
        exact
    }
}
