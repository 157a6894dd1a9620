//! The channels between cores: submissions go up to the sequencer, and the commit stream comes down.

mod ends;

pub use ends::{SequencerEnd, ShardEnd, ShardWaker, Waker, connect};
