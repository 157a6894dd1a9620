//! An ordered map with one writer, which can be frozen in constant time for readers on other cores.
//!
//! It is a copy-on-write B+tree. Each freeze ends a generation. The writer changes in place what was created in
//! the current generation, and copies anything older. So all that a frozen copy can reach never changes, and
//! reading it writes to no memory at all. An entry is identified by its key and its name together.
//!
//! A page or record is *live* while the writer's root page leads to it. After changing this folder, run
//! `scripts/check-unsafe`.

mod btree;
mod page;
mod prefetch;
mod reclaim;
mod record;
#[cfg(test)]
mod tests;

pub use btree::{Map, PREFETCH_MAX};
pub use record::{BODY_MAX, Contents, DetachedRecord, RecordRef};
