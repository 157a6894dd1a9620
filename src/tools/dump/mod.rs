//! One file, printed in the forms of ZooKeeper's toolkits, which runbooks parse.

pub mod log;
pub mod snapshot;
