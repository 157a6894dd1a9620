//! How a password follows from a session's id, so that every member knows it and none is stored.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use proto::SessionId;
use sha2::Sha256;
use subtle::ConstantTimeEq;

#[derive(Clone, Copy, Default)]
pub struct Password(pub [u8; 16]);

#[derive(Clone)]
pub struct SecretKey(Hmac<Sha256>);

impl Password {
    /// The one that ZooKeeper gives and takes. Anyone can compute it.
    pub fn public(session: SessionId) -> Self {
        Self(from_java_random(session.0 ^ 0xB341_5C00))
    }

    /// One of another length matches nothing.
    pub fn offered(bytes: &[u8]) -> Self {
        bytes.try_into().map(Self).unwrap_or_default()
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

impl SecretKey {
    pub fn new(secret: &[u8]) -> Self {
        Self(Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"))
    }

    pub fn password(&self, session: SessionId) -> Password {
        let tag = self.0.clone().chain_update(session.0.to_be_bytes()).finalize().into_bytes();
        Password(*tag.first_chunk().expect("SHA-256 gives 32 bytes"))
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretKey")
    }
}

/// What `new java.util.Random(seed).nextBytes` gives.
fn from_java_random(seed: i64) -> [u8; 16] {
    const MULTIPLIER: i64 = 0x5_DEEC_E66D;
    let (mut state, mut bytes) = (seed ^ MULTIPLIER, [0; 16]);
    for word in bytes.chunks_exact_mut(4) {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11);
        word.copy_from_slice(&((state >> 16) as u32).to_le_bytes());
    }
    bytes
}
