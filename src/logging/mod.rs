//! The text log and the audit log.

pub mod audit;
pub mod file;
pub mod throttled;
