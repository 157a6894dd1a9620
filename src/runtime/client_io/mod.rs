//! The sockets and threads behind the shards. Only this folder uses glommio.

mod accept;
mod admin_queries;
mod balancer;
mod connection_counts;
mod event_loop;
mod executor;
mod glommio_sleep;
mod load_share;
mod messages;
mod poller;
mod recv_batch;
mod sasl;
mod shard_spin;
mod shard_thread;
mod spawn;
#[cfg(test)]
mod tests;
mod tls;
mod tls_acceptor;
mod words;

pub use accept::{Listener, Rebind, SharedSettings};
pub use admin_queries::{Inspector, ShardReading};
pub use sasl::ClientSasl;
pub use shard_spin::SpinLengths;
pub use spawn::{Running, ShardPlacement, spawn};
pub use words::{WordReply, WordRequest};
