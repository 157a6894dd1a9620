//! What is replicated, and how a request changes it: the tree, ACLs, sessions and Prep.

#![deny(unsafe_code)]

pub mod acl;
pub mod messages;
pub mod prep;
pub mod rules;
pub mod session;
pub mod tree;
pub mod watch_filter;
