//! Session ids.

use proto::{ServerId, SessionId};

/// Where an id holds the tag of the password policy under which it was made: the top of the time.
const TAG_SHIFT: u32 = 48;

pub(super) fn tag_of(session: SessionId) -> u8 {
    (session.0 >> TAG_SHIFT) as u8
}

/// Hands out ids in ZooKeeper's layout: the server, 40 bits of time, and a 16-bit count.
pub struct SessionIds(i64);

impl SessionIds {
    /// Takes the wall clock, which unlike the monotonic one does not start again at a reboot.
    pub fn new(server: ServerId, wall_ms: i64) -> Self {
        Self(server.0 << 56 | (wall_ms & ((1 << 40) - 1)) << 16)
    }

    /// A `tag` of 0 is none.
    pub fn take(&mut self, tag: u8, is_in_use: impl Fn(SessionId) -> bool) -> SessionId {
        loop {
            self.0 = self.0.wrapping_add(1);
            let tagged = self.0 & !(0xFF << TAG_SHIFT) | i64::from(tag) << TAG_SHIFT;
            let session = SessionId(if tag == 0 { self.0 } else { tagged });
            if !is_in_use(session) {
                return session;
            }
        }
    }
}
