//! The ringkeeper server. This is not a library: what is public here serves the binary, the
//! benchmarks and the fuzz targets, and may change in any release.
#![doc(hidden)]

mod admin;
mod bench;
pub mod cli;
mod client;
mod config;
pub mod disk;
mod doctor;
mod export_file;
pub mod host;
mod logging;
mod runtime;
pub mod security;
mod server;
mod shell;
mod spare_descriptors;
mod terminal;
mod tools;
