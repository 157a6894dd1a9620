//! `ringkeeper status`.

mod hand_over;
mod query;
mod report;
#[cfg(test)]
mod tests;

pub use hand_over::hand_over;
pub use query::StatusQuery;
pub use report::{EnsembleStatus, Health};
