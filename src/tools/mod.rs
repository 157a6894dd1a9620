//! What the operator's commands do, apart from reading their arguments.

pub mod admin_client;
pub mod archive;
pub mod backup;
pub mod continuous;
pub mod dump;
pub mod members;
pub mod object_store;
pub mod past;
pub mod restore;
pub mod status;
pub mod subtree;
pub mod tail;
pub mod top;
pub mod txns;
pub mod verify;
pub mod znodes;
