//! `ringkeeper top`: who loads the ensemble, and where.

mod live;
mod report;
mod table;
mod units;

pub use live::watch;
pub use report::{Layout, TopReport};
pub use table::View;
