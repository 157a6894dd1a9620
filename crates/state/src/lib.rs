//! What is replicated, and how a request changes it: the tree, ACLs, sessions and Prep.

pub mod acl;
pub mod messages;
pub mod prep;
pub mod session;
pub mod tree;
