//! What a shard needs of SASL. The mechanisms are the binary's, as Kerberos reads files.

use proto::Identity;

pub trait SaslMechanism: Send + Sync {
    fn begin(&self) -> Box<dyn SaslExchange>;
    /// If so, the shard leaves each step to its driver.
    fn may_block(&self) -> bool;
}

/// One connection's.
pub trait SaslExchange: Send {
    fn step(&mut self, token: &[u8]) -> SaslAnswer;
}

pub enum SaslAnswer {
    Challenge(Vec<u8>),
    Done { name: String, identities: Vec<Identity>, last_token: Option<Vec<u8>> },
    Failed { error: String, keeps_connection: bool },
}
