//! What a member keeps whatever its role.

pub mod peer;
pub mod recent_log;
