//! ZooKeeper's four-letter words, such as `srvr` and `mntr`. The table is in `commands`.

mod commands;
mod context;
mod dispatcher;
mod listings;

pub use commands::SUMMARY_WORD;
pub use dispatcher::spawn;
