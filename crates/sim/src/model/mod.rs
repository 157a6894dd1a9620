//! The state of the simulated machines, network and clients.

pub mod client;
pub mod net;
pub mod server;
pub mod transfer;
