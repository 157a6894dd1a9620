//! A whole tree as bytes: sessions, ACLs, then nodes. It is the body of a snapshot file, and what
//! a leader sends after SNAP. Both directions work a piece at a time.

mod decoder;
mod encoder;
mod nodes;

pub use decoder::{Task, TreeDecodeError, TreeDecoder, WINDOW_LEN, run_in_turn};
pub use encoder::TreeEncoder;

#[cfg(test)]
mod tests;
