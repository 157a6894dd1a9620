//! Who is in the ensemble, and which of its members make a quorum.

mod ensemble;
mod hierarchy;
mod member;
#[cfg(test)]
mod tests;

pub use ensemble::{Membership, MembershipError};
pub use member::{Address, Member, PeerAddress, PeerType};
