//! What the bus is built on. The model check puts loom's in place of these.

pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, fence};

pub use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
