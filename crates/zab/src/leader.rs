//! The leading role: discovery and sync with a quorum, then broadcast.

pub mod broadcast;
pub mod handshake;
