//! Identities, schemes and permission checks.

mod digest;
mod identities;
mod ip;
mod policy;
#[cfg(test)]
mod tests;
mod x500;

pub use digest::DigestAlgorithm;
pub use identities::Identities;
pub use policy::{AclList, AclPolicy, AuthError};
