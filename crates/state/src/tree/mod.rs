//! Znodes, ACLs, sessions, quotas and the digest.
//!
//! A [`Tree`] has one writer, which applies txns. [`Tree::freeze`] gives a [`TreeView`] in constant time, for
//! readers on any thread. Both are read through [`TreeData`].

mod acl_table;
mod apply;
mod container_index;
mod data;
mod divergence;
#[expect(unsafe_code, reason = "scripts/check-unsafe runs it under Miri and loom")]
mod map;
mod map_config;
mod meta;
mod node;
mod packed_stat;
pub mod path;
pub mod quota;
mod quota_usage;
pub mod serialize;
mod walk;
mod writable;

pub use apply::ApplyListener;
pub use data::{LookupHint, LookupHints, TreeData, TreeView, ZxidDigest};
pub use map::PREFETCH_MAX;
pub use meta::{Lifetime, TTL_MAX_MS, TreeOptions};
pub use node::Node;
pub use walk::WalkPosition;
pub use writable::Tree;
