//! Who asks for what, and who holds what: the figures that the status page and `ringkeeper top` share.
//!
//! [`Traffic::take`] gives this member's, and [`Traffic::merge`] those of an ensemble.

mod census;
mod figures;
mod holdings;
mod latency;
mod leaders;
mod merge;
mod paths;
mod report;
mod take;

pub(super) use census::Census;
pub use figures::{Column, Figures};
pub use latency::Latency;
pub use leaders::{Row, leading_places};
pub use report::{Client, Host, Kinds, PathFigures, Traffic};
