//! What the model check of the map, `tests/map_model.rs`, replaces.

pub(super) use std::sync::Arc;

/// 31 makes a page 512 bytes. Miri has time for few entries, so it needs small pages to get three levels.
pub(super) const PAGE_CAPACITY: usize = if cfg!(miri) { 11 } else { 31 };
