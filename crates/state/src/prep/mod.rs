//! Checks a write, and turns it into a txn's change or an error.
//!
//! A leader applies each txn to its tree when it proposes the txn, and clients see the result only after the
//! commit. So the tree that a write is checked against already holds every earlier uncommitted change.

mod eager;
mod multi_overlay;
mod prepare;
mod size;
#[cfg(test)]
mod tests;

pub use eager::eager_refusal;
pub use prepare::{Prep, PrepConfig, Reconfigure, SessionScope, WriteOrigin};
pub use size::{longest_part, longest_txn};
