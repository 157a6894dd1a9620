//! What the operator's commands do, apart from reading their arguments.

pub mod admin_client;
pub mod archive;
pub mod backup;
pub mod dump;
pub mod members;
pub mod restore;
pub mod status;
pub mod txns;
pub mod verify;
pub mod znodes;
