//! One server's state machine over the tree, Prep, sessions and Zab: events in, effects out.

mod activity;
mod clients;
mod commit_stream;
mod leader_state;
mod metrics;
mod replica;
mod replica_state;
mod serving;
mod settings;
mod standalone;
pub mod status;
mod txn_arena;
mod txn_output;

pub use replica::{Effects, LinkEvent, Replica};
pub use settings::{LocalSessions, QUICK_QUOTA_COUNT, Reaper, SLICE_LEN, Settings};
