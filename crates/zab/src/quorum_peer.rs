//! One member of an ensemble: its roles, and the changes between them.

mod input;
mod leaderless;
pub mod roles;
