//! ZooKeeper's formats: requests, replies, txns, peer packets and memberships, and the ids and times in them.

#![forbid(unsafe_code)]

mod codec;
mod codes;
pub mod connect;
pub mod election;
mod history_id;
mod ids;
pub mod membership;
pub mod quorum;
pub mod read;
mod records;
pub mod release;
#[cfg(test)]
mod tests;
pub mod time;
pub mod txn;
pub mod write;

pub use codec::{DecodeError, Put, Reader, text_of};
pub use codes::{ErrorCode, EventKind, OpCode};
pub use history_id::HistoryId;
pub use ids::{Epoch, ServerId, SessionId, Zxid};
pub use records::{Acl, Identity, Perms, Stat};
