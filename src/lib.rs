//! The ringkeeper server. This is not a library: what is public here serves the binary and the
//! benchmarks, and may change in any release.
#![doc(hidden)]

pub mod acl;
mod admin;
pub mod allocator;
pub mod audit;
pub mod bench;
pub mod bus;
pub mod cli;
pub mod client;
pub mod clock;
pub mod config;
pub mod log;
pub mod measure;
pub mod prep;
pub mod replica;
pub mod security;
pub mod sequencer;
mod server;
pub mod session;
pub mod shard;
pub mod shell;
#[cfg(test)]
mod sim;
pub mod storage;
mod time_slice;
pub mod tools;
pub mod tree;
mod vigil;
pub mod wire;
pub mod zab;
