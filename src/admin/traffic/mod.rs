//! Who asks for what, and who holds what: the figures that the status page and `ringkeeper top` share.
//!
//! [`Traffic::take`] gives this member's, and [`Traffic::merge`] those of an ensemble.

mod figures;
mod latency;
mod leaders;
mod merge;
mod report;

pub use figures::{Column, Figures};
pub use latency::Latency;
pub use leaders::Row;
pub use report::{Client, Host, Kinds, PathFigures, Traffic};
