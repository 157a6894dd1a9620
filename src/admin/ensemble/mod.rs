//! The whole ensemble as one member sees it, for `/commands/ensemble`, the status page and `ringkeeper top`.
//!
//! Each member makes a `report` of itself when asked. `evidence` holds those that came, from which
//! `members` says what has become of each member, and `health` what is wrong.

mod evidence;
mod health;
mod members;
mod members_summary;
mod open_write;
mod report;
#[cfg(test)]
mod tests;
mod view;
mod words;

pub use members_summary::{LearnerSummary, MembersSummary};
pub use report::answer_members;
pub use view::EnsembleView;
