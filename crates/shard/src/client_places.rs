//! How many connections with a session the server has descriptors for, on all shards together.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone)]
pub struct ClientPlaces {
    free: Arc<AtomicUsize>,
}

/// Free again when dropped.
pub struct ClientPlace(ClientPlaces);

impl ClientPlaces {
    pub fn new(count: usize) -> Self {
        Self { free: Arc::new(count.into()) }
    }

    pub(crate) fn take(&self) -> Option<ClientPlace> {
        self.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).ok()?;
        Some(ClientPlace(self.clone()))
    }
}

impl Default for ClientPlaces {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl Drop for ClientPlace {
    fn drop(&mut self) {
        self.0.free.fetch_add(1, Relaxed);
    }
}
