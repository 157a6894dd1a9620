//! Making room on a client port that has used all its descriptors.

use proto::time::Moment;

use super::{Shard, find};
use crate::connection::ConnPhase;
use crate::disconnect_reason::DisconnectReason;

impl Shard {
    /// Closes the connections from `opened_by` or earlier that only keep a descriptor: they have not
    /// sent their first message, or have had their last.
    pub fn close_idle_callers(&mut self, opened_by: Moment) {
        for id in Vec::from_iter(self.state.deadlines.connections()) {
            let conn = find(&mut self.conns, id).expect("a deadline goes with its connection");
            let is_idle = match conn.phase {
                ConnPhase::New => conn.pause.is_none(),
                ConnPhase::Closing => conn.output.len() == 0,
                _ => false,
            };
            if is_idle && conn.established <= opened_by {
                self.state.abort(conn, DisconnectReason::IdleOnFullPort);
            }
        }
    }
}
