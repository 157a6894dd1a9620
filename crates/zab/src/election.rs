//! Choosing a likely leader.

pub mod election_links;
pub mod eligibility;
pub mod fast_leader_election;
