//! A shard serves its share of the client connections on one core: it answers reads from the
//! published tree, keeps watches, and passes writes to the replica.
//!
//! Only `accept`, `executor`, `greeter`, `inspect`, `sasl`, `socket`, `spawn`, `transport` and
//! `wait_set` touch sockets, threads or clocks.

mod accept;
mod arena;
mod arrivals;
mod audit;
mod cause;
mod connection;
mod engine;
mod executor;
mod greeter;
mod handshake;
pub mod inspect;
mod intake;
mod limits;
mod lookahead;
mod meter;
mod output;
mod reads;
mod replies;
mod restore;
mod sasl;
mod settings;
mod socket;
mod spawn;
pub mod stats;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
mod transport;
mod upkeep;
mod wait_set;
mod watches;

pub use accept::{Listener, Rebind};
pub use engine::Rules;
pub use settings::{Settings, Throttle};
pub use spawn::{Running, Seat, spawn};
