//! The digest scheme: a user name and a hash of `user:password`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha1::{Digest, Sha1};
use sha2::{Sha256, Sha384, Sha512};
use sha3::{Sha3_256, Sha3_384, Sha3_512};
use subtle::ConstantTimeEq;

/// In constant time, since a hash lets a password be guessed offline. It is on the path of reads, so
/// the bytes are gathered first: `ct_eq` would take them one by one.
pub fn is_same(one: &str, other: &str) -> bool {
    let difference = one.bytes().zip(other.bytes()).fold(0, |bits, (one, other)| bits | one ^ other);
    one.len() == other.len() && difference.ct_eq(&0).into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DigestAlgorithm {
    Sha1,
    Sha256,
    Sha384,
    Sha512,
    Sha3_256,
    Sha3_384,
    Sha3_512,
}

impl DigestAlgorithm {
    pub const JAVA_NAMES: &str = "SHA1, SHA-256, SHA-384, SHA-512, SHA3-256, SHA3-384 or SHA3-512";

    pub fn from_java_name(name: &str) -> Option<Self> {
        Some(match &*name.to_ascii_uppercase() {
            "SHA" | "SHA1" | "SHA-1" => Self::Sha1,
            "SHA256" | "SHA-256" => Self::Sha256,
            "SHA384" | "SHA-384" => Self::Sha384,
            "SHA512" | "SHA-512" => Self::Sha512,
            "SHA3-256" => Self::Sha3_256,
            "SHA3-384" => Self::Sha3_384,
            "SHA3-512" => Self::Sha3_512,
            _ => return None,
        })
    }

    /// The id that `user:password` proves.
    pub fn identity(self, credential: &str) -> String {
        fn hash<D: Digest>(text: &str) -> String {
            BASE64_STANDARD.encode(D::digest(text))
        }
        let hash = match self {
            Self::Sha1 => hash::<Sha1>,
            Self::Sha256 => hash::<Sha256>,
            Self::Sha384 => hash::<Sha384>,
            Self::Sha512 => hash::<Sha512>,
            Self::Sha3_256 => hash::<Sha3_256>,
            Self::Sha3_384 => hash::<Sha3_384>,
            Self::Sha3_512 => hash::<Sha3_512>,
        };
        format!("{}:{}", credential.split(':').next().unwrap_or_default(), hash(credential))
    }
}
