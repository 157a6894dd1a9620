//! SASL as ZooKeeper speaks it: DIGEST-MD5 or Kerberos, chosen by a section of a JAAS file.
//!
//! It only authenticates. Nothing that follows an exchange is signed or encrypted.

mod client;
mod digest;
mod gssapi;
mod jaas;
mod java_regex;
mod kerberos;
mod names;
mod quorum;
mod server;
#[cfg(test)]
mod tests;

pub use client::SaslInitiator;
pub(crate) use gssapi::use_krb5_conf;
pub use jaas::Jaas;
pub(crate) use jaas::{JaasSection, LoginModule, expand_properties};
pub use names::{NameRules, Naming};
pub use quorum::QuorumAuth;
pub(crate) use server::SaslServer;
pub use server::{Exchange, SaslAcceptor, SaslStep};

/// Active Directory's tickets, the largest in use, stay below this.
pub(crate) const TOKEN_LIMIT: usize = 64 << 10;

/// The names by which DIGEST-MD5 keeps an exchange to one kind of port.
#[derive(Clone, Copy)]
pub struct DigestService {
    realm: &'static str,
    uri: &'static str,
}

impl DigestService {
    pub const CLIENTS: Self = Self { realm: "zk-sasl-md5", uri: "zookeeper/zk-sasl-md5" };
    pub const QUORUM: Self = Self { realm: "zk-quorum-sasl-md5", uri: "zookeeper-quorum/zk-quorum-sasl-md5" };
}

/// None of these holds a password or a token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SaslError {
    #[error("a token is longer than {TOKEN_LIMIT} bytes")]
    TooLong,
    #[error("a token is malformed: {0}")]
    Malformed(&'static str),
    #[error("the exchange is already over")]
    Over,
    #[error("the response is not to this connection's challenge, and may be a replay")]
    WrongNonce,
    #[error("the JAAS section has no user {0:?}")]
    UnknownUser(String),
    #[error("the password for {0:?} is wrong")]
    WrongPassword(String),
    #[error("the server has no SASL, or another mechanism")]
    NotOffered,
    #[error("the server does not know our password")]
    Impostor,
    #[error("Kerberos says {0:?}")]
    Kerberos(String),
    #[error("{0}")]
    Setup(String),
}

/// A server without SASL answers the first token with none, and with no error.
fn offered(first_reply: Vec<u8>) -> Result<Vec<u8>, SaslError> {
    if first_reply.is_empty() { Err(SaslError::NotOffered) } else { Ok(first_reply) }
}
