//! The sending end of learners' links, on a leader or on a follower that serves observers.

pub mod digests;
pub mod learner_handler;
pub mod master;
pub mod passwords;
pub mod sync_plan;
