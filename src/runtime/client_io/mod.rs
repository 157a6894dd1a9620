//! The sockets and threads behind the shards. Only this folder uses glommio.

mod accept;
mod admin_queries;
mod balancer;
mod connection_counts;
mod epoll_reactor;
mod event_loop;
mod executor;
mod glommio_reactor;
mod idle_poller;
mod load_share;
mod messages;
mod reactor;
mod recv_batch;
mod sasl;
mod shard_thread;
mod socket;
mod spawn;
#[cfg(test)]
mod tests;
mod tls;
mod tls_acceptor;
mod words;

pub use accept::{Listener, Rebind, SharedSettings};
pub use admin_queries::{Inspector, ShardReading};
pub use sasl::ClientSasl;
pub use spawn::{Running, ShardPlacement, spawn};
pub use words::{WordReply, WordRequest};
