//! Who a connection is.

use std::net::IpAddr;

use proto::Identity;

use super::ip;

/// The identities that a connection has authenticated as.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identities(Vec<Identity>);

impl Identities {
    pub fn of_address(address: IpAddr) -> Self {
        Self(vec![Identity::new("ip", ip::java_text(address))])
    }

    pub fn add(&mut self, identity: Identity) {
        if !self.0.contains(&identity) {
            self.0.push(identity);
        }
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Identity> {
        self.0.iter()
    }

    pub fn as_slice(&self) -> &[Identity] {
        &self.0
    }

    pub fn is_super(&self) -> bool {
        self.has_scheme("super")
    }

    pub fn has_scheme(&self, scheme: &str) -> bool {
        self.iter().any(|identity| identity.scheme == scheme)
    }
}

impl From<Vec<Identity>> for Identities {
    fn from(identities: Vec<Identity>) -> Self {
        Self(identities)
    }
}
