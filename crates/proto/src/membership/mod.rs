//! Who is in the ensemble, and which of its members make a quorum.

mod ensemble;
mod error;
mod hierarchy;
mod member;
#[cfg(test)]
mod tests;

pub use ensemble::Membership;
pub use error::MembershipError;
pub use member::{Address, Member, PeerAddress, PeerType};
