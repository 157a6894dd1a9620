//! Session ids, passwords and expiry. No I/O.

mod expiry;
mod password;
mod password_format;
mod password_policy;

pub use expiry::{SessionExpiry, SessionTracker};
pub use password::{Password, SecretKey};
pub use password_format::{PasswordMessage, PasswordPolicy, PolicyVersion};
pub use password_policy::{IssuedPassword, PasswordSettings, Passwords};
use proto::time::Millis;
use proto::{ServerId, SessionId};

/// How long a member may answer a session's pings without hearing from a leader that has a quorum. No leader
/// expires the session sooner.
pub fn lease_of(timeout_ms: i32) -> Millis {
    let timeout = Millis::of_timeout(timeout_ms).0;
    // Half of a very short timeout would be no more than a busy machine's pauses.
    Millis((timeout / 2).max((timeout * 9 / 10).min(1000)))
}

/// Where an id holds the tag of the password policy under which it was made: the top of the time.
const TAG_SHIFT: u32 = 48;

fn tag_of(session: SessionId) -> u8 {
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
