//! What operators ask of a running server. `monitor` gathers the facts, and `four_letter`, `http`,
//! `metrics` and `page` present them.

mod absences;
mod alarms;
mod answers;
mod backup_age;
mod baselines;
pub mod control_socket;
mod ensemble;
mod four_letter;
pub mod history;
mod http;
mod java;
mod metrics;
mod monitor;
mod own_session;
mod page;
mod peer_reports;
mod reload;
pub mod rules;
mod snapshot_limiter;
mod summary;
mod text;
pub mod traffic;

pub use alarms::watch as watch_alarms;
pub use ensemble::answer_members;
pub use ensemble::{LearnerSummary, MembersSummary};
pub use four_letter::{SUMMARY_WORD, spawn as serve_four_letter_words};
pub use http::{PortKind, PortSecurity, SESSION_PROTOCOL, serve_control_socket, serve_port};
pub use monitor::{AdminPort, EnsembleLimits, Monitor, Reload, Settings};
pub use reload::{LiveSettings, ReloadReport};
pub use summary::{Leadership, ServerSummary};
