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
pub use data::LookupHint;
pub use data::LookupHints;
pub use data::TreeData;
pub use data::TreeView;
pub use data::ZxidDigest;
pub use meta::Lifetime;
pub use meta::TTL_MAX_MS;
pub use meta::TreeOptions;
pub use node::Node;
pub use walk::WalkPosition;
pub use writable::Tree;
