//! The continuous backup: `backup --follow` writes it, and `restore` reads it.
//!
//! It is a set of snapshots and logs in ZooKeeper's formats, whose names say what they hold (`catalog`),
//! and one small `manifest`. No snapshot or log is ever changed, so a writer may die at any step.

mod catalog;
mod complaints;
mod copier;
mod housekeeping;
mod lease;
mod manifest;
mod reader;
mod servers;
mod snapshots;
mod writer;

pub use reader::ContinuousBackup;
pub use servers::Servers;
pub use writer::follow;
