//! A shard serves its share of the client connections: it answers reads from the published view,
//! keeps watches, and passes writes to the replica. Start at [`Shard`].
#![forbid(unsafe_code)]

mod activity;
mod arena;
mod child_order;
mod client_limits;
mod client_places;
mod connection;
mod deadlines;
mod deferred;
mod disconnect_log;
mod disconnect_reason;
mod held_batches;
mod limits;
mod long_multi;
mod long_multi_read;
mod memory_budget;
mod outbox;
mod output;
mod pacing;
mod paged_slab;
mod path_ids;
mod prefetch;
mod proofs;
mod reads;
mod request_queue;
mod route;
pub mod rules;
mod rules_in_force;
mod run_queues;
mod sampler;
pub mod samples;
mod sasl;
mod scans;
mod set_watches;
mod settings;
mod shard;
mod shared;
pub mod stats;
mod stopwatch;
mod watched_bits;
mod watches;

pub use client_limits::SharedAccounts;
pub use client_places::ClientPlaces;
pub use disconnect_log::DisconnectLog;
pub use disconnect_reason::DisconnectReason;
pub use limits::{Load, RECEIVE_LEN};
pub use outbox::{AuditedWrite, DriverTask, FourLetterWord, KickedConnections};
pub use prefetch::first_hints;
pub use sampler::{Sampler, Usage};
pub use sasl::{SaslAnswer, SaslExchange, SaslMechanism};
pub use settings::{Settings, ShardConfig, Throttle};
pub use shard::queries::{SlotPage, WatchPage};
pub use shard::transfer::{Offer, Released};
pub use shard::{Next, Shard};
pub use stopwatch::PreciseMoment;
