//! The ringkeeper server. This is not a library: what is public here serves the binary and the
//! benchmarks, and may change in any release.
#![doc(hidden)]

mod admin;
pub mod bench;
pub mod cli;
pub mod client;
pub mod config;
pub mod disk;
mod doctor;
pub mod host;
pub mod logging;
pub mod runtime;
pub mod security;
mod server;
#[path = "../crates/shard/src/lib.rs"]
pub mod shard;
pub mod shell;
mod terminal;
pub mod tools;
