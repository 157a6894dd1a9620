//! What the bus is built on. The model check puts loom's in place of these.

pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, fence};

pub use crossbeam_channel::{Receiver, Sender, bounded};

/// With the methods of loom's.
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    pub fn with_mut<R>(&self, change: impl FnOnce(*mut T) -> R) -> R {
        change(self.0.get())
    }
}
