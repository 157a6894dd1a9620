//! A small client for any server that speaks ZooKeeper's protocol, for ringkeeper's own commands.
//!
//! [`ZkConnection`] frames and orders messages over any stream, blocking or not. [`ZkClient`] adds
//! connecting, and blocking typed calls.

mod calls;
mod connection;
mod error;
mod frame_reader;
mod hosts;
mod login;
mod message;
mod options;
#[cfg(test)]
mod tests;

pub use calls::ZkClient;
pub use connection::ZkConnection;
pub use error::Error;
pub use hosts::{Host, Hosts};
pub use login::{Credential, Login};
pub use message::{ClientSession, ServerMessage, ZkRequest};
pub use options::ConnectOptions;
