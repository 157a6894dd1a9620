//! What the operator's commands do, apart from reading their arguments.

pub mod archive;
pub mod backup;
pub mod control;
pub mod doctor;
pub mod http;
mod https;
pub mod progress;
pub mod restore;
pub mod status;
pub mod text;
pub mod txns;
pub mod verify;
pub mod znodes;
