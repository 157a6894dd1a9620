//! The operator's limits, bans and kicks: storing them, and finding out what came of a kick. The shards
//! enforce them.

mod amounts;
mod kick;
mod kick_reporter;
mod reports;
mod sessions;
mod store;

pub use amounts::{parse_bytes, parse_duration};
pub(super) use kick::kick;
pub use kick_reporter::spawn as report_kicks;
pub use reports::{BanList, KickReport, LimitList};
pub(super) use store::{RuleError, RuleStore};
