//! Answers that may be long. Each is made at the server's pace and stored, and then sent at the caller's.
//! So a slow caller holds no thread, no view of the tree and no other caller's turn.

mod listings;
mod sender;
mod spool;

pub use listings::Listings;
pub use sender::{AnswerSender, TOO_MANY_READERS};
pub use spool::{BLOCK_BYTES, Listing};
