//! A connection on its way to another shard.

use shard::{Offer, Released};
use state::messages::ConnId;

use crate::ids::ServerIndex;

pub struct Transfer {
    pub node: ServerIndex,
    /// Tells a server's processes apart.
    pub life: u32,
    pub from: ConnId,
    pub next: Step,
}

pub enum Step {
    Begin,
    Offer { tries_left: u8 },
    Expect(Offer),
    Release { to: Option<ConnId> },
    Finish { to: ConnId, released: Option<Released> },
}
