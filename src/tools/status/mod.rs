//! `ringkeeper status`.

mod hand_over;
mod probe;
mod query;
mod report;
mod row;
mod split;
#[cfg(test)]
mod tests;

pub use hand_over::hand_over;
pub use query::StatusQuery;
pub use report::{EnsembleStatus, Health};
