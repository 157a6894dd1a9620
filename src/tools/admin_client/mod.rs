//! Calls to the admin server, over HTTP, HTTPS or the control socket.

pub mod control;
pub mod http;
mod https;
