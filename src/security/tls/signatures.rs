//! Public keys, and the signatures on certificates, revocation lists and handshakes.
//!
//! ring checks the usual kinds, because ring is the faster. RustCrypto checks the others that Java takes.

use std::ops::RangeInclusive;

use anyhow::{Context as _, Result, bail, ensure};
use p256::ecdsa::signature::hazmat::PrehashVerifier;
use pkcs8::der::Decode;
use ring::signature::{self as ring_signature, UnparsedPublicKey, VerificationAlgorithm};
use rsa::{BoxedUint, Pkcs1v15Sign, Pss};
use rustls::SignatureScheme;
use sha2::Digest;
use x509_parser::signature_algorithm::RsaSsaPssParams;
use x509_parser::x509::{AlgorithmIdentifier, SubjectPublicKeyInfo};

pub const KEY_KINDS: &str =
    "RSA or RSASSA-PSS of 1024 to 16384 bits, EC on P-256, P-384 or P-521, or Ed25519";
const RSA_BITS: RangeInclusive<usize> = 1024..=16384;
const RING_RSA_BITS: RangeInclusive<usize> = 2048..=8192;

const RSASSA_PSS: &str = "1.2.840.113549.1.1.10";
const ED25519: &str = "1.3.101.112";

/// The schemes for RSASSA-PSS keys, for which rustls has no names.
const PSS_PSS_SHA256: SignatureScheme = SignatureScheme::Unknown(0x0809);
const PSS_PSS_SHA384: SignatureScheme = SignatureScheme::Unknown(0x080a);
const PSS_PSS_SHA512: SignatureScheme = SignatureScheme::Unknown(0x080b);

/// What may sign a handshake, the most preferred first.
pub const SCHEMES: [SignatureScheme; 13] = [
    SignatureScheme::ECDSA_NISTP256_SHA256,
    SignatureScheme::ECDSA_NISTP384_SHA384,
    SignatureScheme::ECDSA_NISTP521_SHA512,
    SignatureScheme::ED25519,
    SignatureScheme::RSA_PSS_SHA256,
    SignatureScheme::RSA_PSS_SHA384,
    SignatureScheme::RSA_PSS_SHA512,
    PSS_PSS_SHA256,
    PSS_PSS_SHA384,
    PSS_PSS_SHA512,
    SignatureScheme::RSA_PKCS1_SHA256,
    SignatureScheme::RSA_PKCS1_SHA384,
    SignatureScheme::RSA_PKCS1_SHA512,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashKind {
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
}

/// Evaluates `$body` with `$digest` as the type of the hash function.
macro_rules! with_digest {
    ($hash:expr, $digest:ident => $body:expr) => {
        match $hash {
            HashKind::Sha1 => with_digest!(sha1::Sha1 as $digest => $body),
            HashKind::Sha224 => with_digest!(sha2::Sha224 as $digest => $body),
            HashKind::Sha256 => with_digest!(sha2::Sha256 as $digest => $body),
            HashKind::Sha384 => with_digest!(sha2::Sha384 as $digest => $body),
            HashKind::Sha512 => with_digest!(sha2::Sha512 as $digest => $body),
        }
    };
    ($first:ident::$second:ident as $digest:ident => $body:expr) => {{
        type $digest = $first::$second;
        $body
    }};
}
pub(super) use with_digest;

impl HashKind {
    fn len(self) -> usize {
        with_digest!(self, D => D::output_size())
    }

    fn of(self, message: &[u8]) -> Vec<u8> {
        with_digest!(self, D => D::digest(message).to_vec())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignatureMethod {
    Pkcs1(HashKind),
    Pss { hash: HashKind, salt_len: usize },
    Ecdsa(HashKind),
    Ed25519,
}

impl SignatureMethod {
    /// Of a certificate or a revocation list.
    pub fn parse(algorithm: &AlgorithmIdentifier<'_>) -> Result<Self> {
        Ok(match &*algorithm.algorithm.to_id_string() {
            "1.2.840.113549.1.1.5" | "1.3.14.3.2.29" => Self::Pkcs1(HashKind::Sha1),
            "1.2.840.113549.1.1.14" => Self::Pkcs1(HashKind::Sha224),
            "1.2.840.113549.1.1.11" => Self::Pkcs1(HashKind::Sha256),
            "1.2.840.113549.1.1.12" => Self::Pkcs1(HashKind::Sha384),
            "1.2.840.113549.1.1.13" => Self::Pkcs1(HashKind::Sha512),
            "1.2.840.10045.4.1" => Self::Ecdsa(HashKind::Sha1),
            "1.2.840.10045.4.3.1" => Self::Ecdsa(HashKind::Sha224),
            "1.2.840.10045.4.3.2" => Self::Ecdsa(HashKind::Sha256),
            "1.2.840.10045.4.3.3" => Self::Ecdsa(HashKind::Sha384),
            "1.2.840.10045.4.3.4" => Self::Ecdsa(HashKind::Sha512),
            ED25519 => Self::Ed25519,
            RSASSA_PSS => {
                let parameters = algorithm.parameters.as_ref().and_then(|any| any.try_into().ok());
                let parameters = parameters.context("has damaged RSASSA-PSS parameters; issue it again")?;
                Self::Pss { hash: pss_hash(&parameters)?, salt_len: parameters.salt_length() as usize }
            }
            other => bail!(
                "is signed with MD5 or another algorithm that is not accepted ({other}); \
                 sign it with SHA-256 and RSA or ECDSA"
            ),
        })
    }

    pub fn of_scheme(scheme: SignatureScheme) -> Option<Self> {
        let pss = |hash: HashKind| Self::Pss { hash, salt_len: hash.len() };
        Some(match scheme {
            SignatureScheme::ECDSA_NISTP256_SHA256 => Self::Ecdsa(HashKind::Sha256),
            SignatureScheme::ECDSA_NISTP384_SHA384 => Self::Ecdsa(HashKind::Sha384),
            SignatureScheme::ECDSA_NISTP521_SHA512 => Self::Ecdsa(HashKind::Sha512),
            SignatureScheme::ED25519 => Self::Ed25519,
            SignatureScheme::RSA_PSS_SHA256 | PSS_PSS_SHA256 => pss(HashKind::Sha256),
            SignatureScheme::RSA_PSS_SHA384 | PSS_PSS_SHA384 => pss(HashKind::Sha384),
            SignatureScheme::RSA_PSS_SHA512 | PSS_PSS_SHA512 => pss(HashKind::Sha512),
            SignatureScheme::RSA_PKCS1_SHA256 => Self::Pkcs1(HashKind::Sha256),
            SignatureScheme::RSA_PKCS1_SHA384 => Self::Pkcs1(HashKind::Sha384),
            SignatureScheme::RSA_PKCS1_SHA512 => Self::Pkcs1(HashKind::Sha512),
            _ => return None,
        })
    }
}

fn pss_hash(parameters: &RsaSsaPssParams<'_>) -> Result<HashKind> {
    Ok(match &*parameters.hash_algorithm_oid().to_id_string() {
        "1.3.14.3.2.26" => HashKind::Sha1,
        "2.16.840.1.101.3.4.2.4" => HashKind::Sha224,
        "2.16.840.1.101.3.4.2.1" => HashKind::Sha256,
        "2.16.840.1.101.3.4.2.2" => HashKind::Sha384,
        "2.16.840.1.101.3.4.2.3" => HashKind::Sha512,
        other => bail!("uses RSASSA-PSS with the hash {other}; issue it again with SHA-256"),
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    Rsa,
    /// The key may be bound to one hash function.
    RsaPss(Option<HashKind>),
    P256,
    P384,
    P521,
    Ed25519,
}

impl KeyKind {
    /// TLS 1.3 ties a scheme to a curve, and forbids PKCS #1 padding.
    pub fn fits_tls13(self, scheme: SignatureScheme) -> bool {
        match scheme {
            SignatureScheme::ECDSA_NISTP256_SHA256 => self == Self::P256,
            SignatureScheme::ECDSA_NISTP384_SHA384 => self == Self::P384,
            SignatureScheme::ECDSA_NISTP521_SHA512 => self == Self::P521,
            SignatureScheme::ED25519 => self == Self::Ed25519,
            SignatureScheme::RSA_PSS_SHA256
            | SignatureScheme::RSA_PSS_SHA384
            | SignatureScheme::RSA_PSS_SHA512 => self == Self::Rsa,
            PSS_PSS_SHA256 => matches!(self, Self::RsaPss(None | Some(HashKind::Sha256))),
            PSS_PSS_SHA384 => matches!(self, Self::RsaPss(None | Some(HashKind::Sha384))),
            PSS_PSS_SHA512 => matches!(self, Self::RsaPss(None | Some(HashKind::Sha512))),
            _ => false,
        }
    }
}

pub struct PublicKey<'a> {
    pub kind: KeyKind,
    /// A point, or PKCS #1's RSAPublicKey.
    pub bytes: &'a [u8],
}

impl<'a> PublicKey<'a> {
    pub fn parse(info: &'a SubjectPublicKeyInfo<'_>) -> Result<Self> {
        let unsupported = || format!("has a key that is not {KEY_KINDS}; make a new key");
        let parameters = info.algorithm.parameters.as_ref();
        let curve = parameters.and_then(|any| any.as_oid().ok()).map(|oid| oid.to_id_string());
        let kind = match (&*info.algorithm.algorithm.to_id_string(), curve.as_deref()) {
            ("1.2.840.113549.1.1.1", _) => KeyKind::Rsa,
            (RSASSA_PSS, _) => {
                let parameters = parameters.and_then(|any| RsaSsaPssParams::try_from(any).ok());
                KeyKind::RsaPss(parameters.as_ref().map(pss_hash).transpose()?)
            }
            ("1.2.840.10045.2.1", Some("1.2.840.10045.3.1.7")) => KeyKind::P256,
            ("1.2.840.10045.2.1", Some("1.3.132.0.34")) => KeyKind::P384,
            ("1.2.840.10045.2.1", Some("1.3.132.0.35")) => KeyKind::P521,
            (ED25519, _) => KeyKind::Ed25519,
            _ => bail!(unsupported()),
        };
        let key = Self { kind, bytes: &info.subject_public_key.data };
        if matches!(kind, KeyKind::Rsa | KeyKind::RsaPss(_)) {
            ensure!(key.rsa_bits().is_some_and(|bits| RSA_BITS.contains(&bits)), unsupported());
        }
        Ok(key)
    }

    pub fn rsa_bits(&self) -> Option<usize> {
        let modulus = rsa::pkcs1::RsaPublicKeyRef::from_der(self.bytes).ok()?.modulus.as_bytes();
        Some(modulus.len() * 8 - modulus.first()?.leading_zeros() as usize)
    }

    pub fn has_signed(&self, method: SignatureMethod, message: &[u8], signature: &[u8]) -> bool {
        let is_suited = match (self.kind, method) {
            (KeyKind::RsaPss(only), SignatureMethod::Pss { hash, .. }) => {
                only.is_none_or(|only| only == hash)
            }
            (KeyKind::Rsa, SignatureMethod::Pkcs1(_) | SignatureMethod::Pss { .. })
            | (KeyKind::P256 | KeyKind::P384 | KeyKind::P521, SignatureMethod::Ecdsa(_))
            | (KeyKind::Ed25519, SignatureMethod::Ed25519) => true,
            _ => false,
        };
        is_suited
            && match self.ring_algorithm(method) {
                Some(known) => UnparsedPublicKey::new(known, self.bytes).verify(message, signature).is_ok(),
                None => self.verify_without_ring(method, message, signature).is_some(),
            }
    }

    fn ring_algorithm(&self, method: SignatureMethod) -> Option<&'static dyn VerificationAlgorithm> {
        use HashKind::{Sha256, Sha384, Sha512};
        use SignatureMethod::{Ecdsa, Ed25519, Pkcs1, Pss};
        Some(match (self.kind, method) {
            (KeyKind::P256, Ecdsa(Sha256)) => &ring_signature::ECDSA_P256_SHA256_ASN1,
            (KeyKind::P256, Ecdsa(Sha384)) => &ring_signature::ECDSA_P256_SHA384_ASN1,
            (KeyKind::P384, Ecdsa(Sha256)) => &ring_signature::ECDSA_P384_SHA256_ASN1,
            (KeyKind::P384, Ecdsa(Sha384)) => &ring_signature::ECDSA_P384_SHA384_ASN1,
            (_, Ed25519) => &ring_signature::ED25519,
            _ if !RING_RSA_BITS.contains(&self.rsa_bits()?) => return None,
            (_, Pkcs1(Sha256)) => &ring_signature::RSA_PKCS1_2048_8192_SHA256,
            (_, Pkcs1(Sha384)) => &ring_signature::RSA_PKCS1_2048_8192_SHA384,
            (_, Pkcs1(Sha512)) => &ring_signature::RSA_PKCS1_2048_8192_SHA512,
            (_, Pss { hash: Sha256, salt_len: 32 }) => &ring_signature::RSA_PSS_2048_8192_SHA256,
            (_, Pss { hash: Sha384, salt_len: 48 }) => &ring_signature::RSA_PSS_2048_8192_SHA384,
            (_, Pss { hash: Sha512, salt_len: 64 }) => &ring_signature::RSA_PSS_2048_8192_SHA512,
            _ => return None,
        })
    }

    fn verify_without_ring(&self, method: SignatureMethod, message: &[u8], signature: &[u8]) -> Option<()> {
        macro_rules! ecdsa {
            ($curve:ident, $hash:expr, $scalar_len:expr) => {{
                // RustCrypto refuses a hash that is much shorter than the curve. Zeros keep its value.
                let digest = $hash.of(message);
                let padded = [vec![0; usize::saturating_sub($scalar_len, digest.len())], digest].concat();
                let key = $curve::ecdsa::VerifyingKey::from_sec1_bytes(self.bytes).ok()?;
                key.verify_prehash(&padded, &$curve::ecdsa::Signature::from_der(signature).ok()?).ok()
            }};
        }
        match (self.kind, method) {
            (KeyKind::P256, SignatureMethod::Ecdsa(hash)) => ecdsa!(p256, hash, 32),
            (KeyKind::P384, SignatureMethod::Ecdsa(hash)) => ecdsa!(p384, hash, 48),
            (KeyKind::P521, SignatureMethod::Ecdsa(hash)) => ecdsa!(p521, hash, 64),
            (_, SignatureMethod::Pkcs1(hash)) => {
                let padding = with_digest!(hash, D => Pkcs1v15Sign::new::<D>());
                self.rsa()?.verify(padding, &hash.of(message), signature).ok()
            }
            (_, SignatureMethod::Pss { hash, salt_len }) if salt_len < signature.len() => {
                let key = self.rsa()?;
                let digest = hash.of(message);
                with_digest!(hash, D => key.verify(Pss::<D>::new_with_salt(salt_len), &digest, signature).ok())
            }
            _ => None,
        }
    }

    fn rsa(&self) -> Option<rsa::PublicKey> {
        let key = rsa::pkcs1::RsaPublicKeyRef::from_der(self.bytes).ok()?;
        let modulus = BoxedUint::from_be_slice_vartime(key.modulus.as_bytes());
        let exponent = BoxedUint::from_be_slice_vartime(key.public_exponent.as_bytes());
        rsa::PublicKey::new_with_size_limits(modulus, exponent, RSA_BITS).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls13_takes_no_pkcs1_padding_and_no_other_curve() {
        let fitting = |kind: KeyKind| Vec::from_iter(SCHEMES.into_iter().filter(|&one| kind.fits_tls13(one)));
        assert_eq!(fitting(KeyKind::P521), [SignatureScheme::ECDSA_NISTP521_SHA512]);
        assert_eq!(fitting(KeyKind::RsaPss(Some(HashKind::Sha384))), [PSS_PSS_SHA384]);
        assert_eq!(fitting(KeyKind::Rsa), SCHEMES[4..7]);
    }

    #[test]
    fn garbage_verifies_under_no_key_or_scheme() {
        let mut random = fastrand::Rng::with_seed(1);
        for kind in [KeyKind::Rsa, KeyKind::RsaPss(None), KeyKind::P256, KeyKind::P521, KeyKind::Ed25519] {
            for method in SCHEMES.map(|scheme| SignatureMethod::of_scheme(scheme).unwrap()) {
                for len in [0, 1, 32, 65, 133] {
                    let bytes = Vec::from_iter((0..len).map(|_| random.u8(..)));
                    assert!(!PublicKey { kind, bytes: &bytes }.has_signed(method, b"message", &bytes));
                }
            }
        }
    }
}
