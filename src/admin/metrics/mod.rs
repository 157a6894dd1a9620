//! The server's metrics. `readings` asks the threads for their figures, `collect` gives those
//! ZooKeeper's names, and `mntr` and `prometheus` format them.

pub mod collect;
pub mod mntr;
pub mod prometheus;
pub mod readings;
