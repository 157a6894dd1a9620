//! The lines that tie a session to its address and identities. A txn names only its session.

use super::ShardState;
use crate::connection::Conn;

/// A client chooses its names, and must not fill the log with them.
const NAME_CHARS_MAX: usize = 256;
const IDENTITIES_PER_LINE: usize = 8;

impl ShardState {
    /// Call this when a connection gains a session or an identity. A line that the throttle has held
    /// back is tried again at each write.
    #[inline]
    pub fn log_session(&mut self, conn: &mut Conn) {
        if conn.identities_logged != conn.identities.as_slice().len() {
            self.write_session_line(conn);
        }
    }

    #[cold]
    fn write_session_line(&mut self, conn: &mut Conn) {
        if !self.log.allows_session_line(self.now) {
            return;
        }
        let new = conn.identities.iter().skip(conn.identities_logged).take(IDENTITIES_PER_LINE);
        let count = new.len();
        let names = new
            .filter(|identity| identity.scheme != "ip")
            .map(|identity| self.config.policy.logged_name(identity));
        let identities =
            Vec::from_iter(names.map(|name| String::from_iter(name.chars().take(NAME_CHARS_MAX))));
        let event = if conn.identities_logged == 0 { "connected" } else { "authenticated" };
        tracing::info!(peer = %conn.peer, session = %conn.session, ?identities, "a session has {event}");
        conn.identities_logged += count;
    }
}
