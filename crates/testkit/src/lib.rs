//! What several crates' tests share. The server does not use it.
#![forbid(unsafe_code)]

pub mod frames;
mod instant_replica;

pub use instant_replica::InstantReplica;
pub use replica::SLICE_LEN;
