//! The threads that drive the shards and the sequencer, and the bus between them.

pub mod bus;
pub mod client_io;
mod epoll_set;
pub mod sequencer_io;
pub mod spin;
