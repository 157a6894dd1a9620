//! A shard serves its share of the client connections on one core: it answers reads from the
//! published tree, keeps watches, and passes writes to the replica.

pub mod arena;
pub mod connection;
pub mod disconnect_log;
pub mod disconnect_reason;
pub mod limits;
pub mod output;
pub mod prefetch;
pub mod reads;
pub mod sampler;
pub mod set_watches;
pub mod settings;
pub mod shard;
pub mod stats;
#[cfg(test)]
mod tests;
pub mod watches;

pub use settings::{Settings, Throttle};
pub use shard::ShardConfig;
