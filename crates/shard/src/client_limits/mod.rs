//! What the subjects of the operator's limits have used. `shard/slowing.rs` acts on it.

mod account;
mod cost;
mod ephemerals;
mod rate;
mod ticket;
mod watch_tally;

use std::sync::Arc;

pub use account::{Account, SharedAccounts};
pub use cost::{RequestCost, first_path};
pub use ephemerals::{EphemeralChanges, ReservedEphemerals};
use proto::time::Moment;
pub use ticket::{Received, Ticket};
pub use watch_tally::WatchTally;

use crate::deadlines::OwnDeadline;

/// Kept for a connection that some limit may apply to.
#[derive(Default)]
pub struct LimitedConn {
    /// Those of its address and identities, and of every subtree.
    pub accounts: Vec<Arc<Account>>,
    /// For the request at the front of its input.
    pub ticket: Ticket,
    pub wake_at: OwnDeadline,
    /// The pings in this many bytes at the front of its input have been answered.
    pub pings_answered_len: usize,
    /// When to answer a ping that may lie unread in its socket.
    pub unread_ping_at: Option<Moment>,
    /// For the write that is being taken.
    pub reserved: Option<Box<ReservedEphemerals>>,
}
