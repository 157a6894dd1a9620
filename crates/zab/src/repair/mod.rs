//! Mending a damaged log from other members' logs, while there is no leader.

pub mod log_copy;
pub mod patch;
pub mod trouble;
