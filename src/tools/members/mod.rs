//! `ringkeeper member`: changes of membership, each checked first and waited for.

mod change;
mod roster;
mod steps;

pub use change::{ChangeOptions, change};
pub use roster::Roster;
pub use steps::{MemberChange, parse_line};
