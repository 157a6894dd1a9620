//! The channels between cores: submissions go up to the sequencer, and the commit stream comes down.

mod broadcast;
mod ends;
mod sync;
#[cfg(test)]
mod tests;

pub use ends::{SequencerEnd, SequencerWaker, ShardEnd, ShardWaker, SubmissionGroup, connect};
