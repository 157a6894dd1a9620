//! The sockets and threads behind the shards. Only this folder uses glommio.

pub mod accept;
pub mod admin_queries;
pub mod event_loop;
pub mod executor;
pub mod idle_poller;
pub mod recv_batch;
pub mod socket;
pub mod spawn;
pub mod tls;
pub mod tls_acceptor;

pub use accept::{Listener, Rebind};
pub use spawn::{Running, ShardPlacement, spawn};
