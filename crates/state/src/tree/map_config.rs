//! What the model check of the map, `tests/map_model.rs`, replaces.

pub(super) use std::sync::Arc;
