//! Calls to the admin server, over HTTP, HTTPS or the control socket.

pub mod connector;
pub mod control;
pub mod http;
pub mod txn_stream;
