//! The following and observing roles.

pub mod forwarder;
pub mod link;
mod serving;
pub mod snapshot;
mod sync;
