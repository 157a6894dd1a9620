//! Tells histories apart that may use the same zxids for different txns.

use std::fmt;

use bytes::BufMut;

use super::{DecodeError, Epoch, Reader, Zxid};

/// The default is unknown, as for any history that ZooKeeper began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HistoryId {
    /// The epoch that `ringkeeper restore` gave the tree, or 0.
    pub restored_epoch: Epoch,
    /// That tree's digest, so that members restored one by one from one backup agree.
    restored_digest: u64,
    /// Chosen at random by the server that wrote the first txn, or 0.
    pub nonce: u64,
    /// The zxid at which a standalone server began to write on a member's files. 0 once it is a member again.
    pub forked_at: Zxid,
}

impl HistoryId {
    /// A restore skips this many epochs, to cover the elections since its source was copied.
    pub const RESTORE_EPOCHS: u32 = 1000;

    pub fn restored(epoch: Epoch, digest: u64) -> Self {
        Self { restored_epoch: epoch, restored_digest: digest, ..Self::default() }
    }

    pub fn is_restored(self) -> bool {
        self.restored_epoch > Epoch(0)
    }

    pub fn without_nonce(self) -> Self {
        Self { nonce: 0, forked_at: Zxid::ZERO, ..self }
    }

    /// Whether a member of this history certainly shares no txn with a member of `other`, which has
    /// reached `other_epoch`. ZooKeeper does not say that it was restored, but its epoch shows if it was not.
    pub(crate) fn excludes(self, other: Self, other_epoch: Epoch) -> bool {
        if self.is_restored() && !other.is_restored() {
            return other_epoch < self.restored_epoch;
        }
        let differs = |ours: u64, theirs: u64| ours != 0 && theirs != 0 && ours != theirs;
        self.is_restored() && self.without_nonce() != other.without_nonce()
            || differs(self.nonce, other.nonce)
    }

    pub fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            restored_epoch: Epoch(input.i32()? as u32),
            restored_digest: input.i64()? as u64,
            nonce: input.i64()? as u64,
            forked_at: Zxid(input.i64()?),
        })
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_u32(self.restored_epoch.0);
        out.put_u64(self.restored_digest);
        out.put_u64(self.nonce);
        out.put_i64(self.forked_at.0);
    }
}

impl fmt::Display for HistoryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nonce {
            _ if self.is_restored() => {
                let id = self.restored_digest ^ self.nonce;
                write!(f, "history {id:016x}, restored at epoch {}", self.restored_epoch)
            }
            0 => f.write_str("a history without an id"),
            nonce => write!(f, "history {nonce:016x}"),
        }
    }
}
