//! Session ids, passwords and expiry.

mod expiry;
mod ids;
mod password;
mod password_format;
mod password_policy;

pub use expiry::{SessionExpiry, SessionTracker, lease_of};
pub use ids::SessionIds;
pub use password::{Password, SecretKey};
pub use password_format::{PasswordMessage, PasswordPolicy, PolicyVersion};
pub use password_policy::{IssuedPassword, PasswordSettings, Passwords};
