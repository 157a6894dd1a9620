//! A shard serves its share of the client connections: it answers reads from the published view,
//! keeps watches, and passes writes to the replica. Start at [`Shard`].
#![forbid(unsafe_code)]

mod activity;
mod arena;
mod client_places;
mod connection;
mod deadlines;
mod deferred;
mod disconnect_log;
mod disconnect_reason;
mod limits;
mod memory_budget;
mod outbox;
mod output;
mod prefetch;
mod reads;
mod request_queue;
mod run_queues;
mod sampler;
mod sasl;
mod scans;
mod set_watches;
mod settings;
mod shard;
mod shared;
pub mod stats;
mod watches;

pub use client_places::ClientPlaces;
pub use disconnect_log::DisconnectLog;
pub use disconnect_reason::DisconnectReason;
pub use limits::Load;
pub use limits::RECEIVE_LEN;
pub use outbox::AuditedWrite;
pub use outbox::DriverTask;
pub use outbox::FourLetterWord;
pub use prefetch::first_hints;
pub use sampler::Sampler;
pub use sampler::Usage;
pub use sasl::SaslAnswer;
pub use sasl::SaslExchange;
pub use sasl::SaslMechanism;
pub use settings::Settings;
pub use settings::ShardConfig;
pub use settings::Throttle;
pub use shard::Next;
pub use shard::Shard;
pub use shard::queries::WatchPage;
