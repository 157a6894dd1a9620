//! The admin server. `transport` owns sockets and limits. The other modules, beginning with
//! `routes`, turn a request into a reply on a thread that may block.

mod access;
mod callers;
mod client_limits;
mod commands;
mod credentials;
mod export;
mod health;
mod json;
mod listing;
mod operator_session;
mod purge;
mod reply;
mod reports;
mod request;
mod routes;
mod snapshot;
mod transport;
mod tunnel;
mod txn_streams;

pub use operator_session::PROTOCOL as SESSION_PROTOCOL;
pub use request::{PortKind, PortSecurity};
pub use transport::{serve_control_socket, serve_port};
