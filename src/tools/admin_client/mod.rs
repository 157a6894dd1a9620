//! Calls to the admin server, over HTTP, HTTPS or the control socket.

mod connector;
pub mod control;
pub mod http;
