//! Our own private keys, and the handshake signatures that they make.

use std::fmt;
use std::sync::Arc;

use p521::ecdsa::signature::Signer as _;
use p521::elliptic_curve::sec1::ToSec1Point;
use pkcs8::der::Decode;
use pkcs8::{DecodePrivateKey, PrivateKeyInfoRef};
use ring::rand::SystemRandom;
use ring::signature::{
    self as ring_signature, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaEncoding, RsaKeyPair,
};
use rsa::BoxedUint;
use rsa::pkcs1::{EncodeRsaPublicKey, RsaPrivateKeyRef};
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

use super::signatures::{HashKind, KeyKind, SCHEMES, SignatureMethod, with_digest};

pub struct PrivateKey {
    secret: Secret,
    /// As a certificate holds it.
    pub public: Vec<u8>,
}

enum Secret {
    Rsa(RsaKeyPair),
    /// ring signs only with 2048, 3072 and 4096 bits.
    OtherRsa(rsa::PrivateKey),
    Ecdsa(EcdsaKeyPair),
    P521(p521::ecdsa::SigningKey),
    Ed25519(Ed25519KeyPair),
}

impl PrivateKey {
    /// Reads PKCS #8, PKCS #1 or SEC 1.
    pub fn parse(der: &[u8]) -> Option<Self> {
        Self::rsa(der).or_else(|| Self::ecdsa(der)).or_else(|| Self::ed25519(der))
    }

    fn rsa(der: &[u8]) -> Option<Self> {
        let pkcs1 = PrivateKeyInfoRef::from_der(der).map_or(der, |info| info.private_key.as_bytes());
        if let Ok(pair) = RsaKeyPair::from_der(pkcs1) {
            return Some(Self { public: pair.public_key().as_ref().to_vec(), secret: Secret::Rsa(pair) });
        }
        let parts = RsaPrivateKeyRef::from_der(pkcs1).ok()?;
        let [modulus, exponent, private_exponent, p, q] =
            [parts.modulus, parts.public_exponent, parts.private_exponent, parts.prime1, parts.prime2]
                .map(|number| BoxedUint::from_be_slice_vartime(number.as_bytes()));
        let key = rsa::PrivateKey::from_components(modulus, exponent, private_exponent, vec![p, q]).ok()?;
        let public = key.to_public_key().to_pkcs1_der().ok()?.into_vec();
        Some(Self { public, secret: Secret::OtherRsa(key) })
    }

    /// keytool leaves the public half out, so the public half is computed.
    fn ecdsa(der: &[u8]) -> Option<Self> {
        macro_rules! read {
            ($curve:ident) => {
                $curve::SecretKey::from_pkcs8_der(der)
                    .ok()
                    .or_else(|| $curve::SecretKey::from_sec1_der(der).ok())
            };
        }
        let with_ring = |algorithm, scalar: &[u8], public: &[u8]| {
            let pair = EcdsaKeyPair::from_private_key_and_public_key(
                algorithm,
                scalar,
                public,
                &SystemRandom::new(),
            );
            Some(Self { secret: Secret::Ecdsa(pair.ok()?), public: public.to_vec() })
        };
        if let Some(key) = read!(p256) {
            let public = key.public_key().to_sec1_point(false);
            with_ring(&ring_signature::ECDSA_P256_SHA256_ASN1_SIGNING, &key.to_bytes(), public.as_bytes())
        } else if let Some(key) = read!(p384) {
            let public = key.public_key().to_sec1_point(false);
            with_ring(&ring_signature::ECDSA_P384_SHA384_ASN1_SIGNING, &key.to_bytes(), public.as_bytes())
        } else {
            let key = read!(p521)?;
            let public = key.public_key().to_sec1_point(false).as_bytes().to_vec();
            Some(Self { public, secret: Secret::P521(key.into()) })
        }
    }

    fn ed25519(der: &[u8]) -> Option<Self> {
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).ok()?;
        Some(Self { public: pair.public_key().as_ref().to_vec(), secret: Secret::Ed25519(pair) })
    }

    fn sign(&self, method: SignatureMethod, message: &[u8]) -> Option<Vec<u8>> {
        let random = SystemRandom::new();
        match (&self.secret, method) {
            (Secret::Rsa(pair), _) => {
                let mut signature = vec![0; pair.public().modulus_len()];
                pair.sign(ring_padding(method)?, &random, message, &mut signature).ok()?;
                Some(signature)
            }
            (Secret::OtherRsa(key), SignatureMethod::Pss { hash, .. }) => {
                with_digest!(hash, D => key.pss_sign::<D>(message).ok())
            }
            (Secret::OtherRsa(key), SignatureMethod::Pkcs1(hash)) => {
                with_digest!(hash, D => key.pkcs1v15_sign::<D>(message).ok())
            }
            (Secret::OtherRsa(_), _) => None,
            (Secret::Ecdsa(pair), _) => Some(pair.sign(&random, message).ok()?.as_ref().to_vec()),
            (Secret::P521(key), _) => {
                let signature: p521::ecdsa::Signature = key.try_sign(message).ok()?;
                Some(signature.to_der().as_bytes().to_vec())
            }
            (Secret::Ed25519(pair), _) => Some(pair.sign(message).as_ref().to_vec()),
        }
    }
}

fn ring_padding(method: SignatureMethod) -> Option<&'static dyn RsaEncoding> {
    Some(match method {
        SignatureMethod::Pkcs1(HashKind::Sha256) => &ring_signature::RSA_PKCS1_SHA256,
        SignatureMethod::Pkcs1(HashKind::Sha384) => &ring_signature::RSA_PKCS1_SHA384,
        SignatureMethod::Pkcs1(HashKind::Sha512) => &ring_signature::RSA_PKCS1_SHA512,
        SignatureMethod::Pss { hash: HashKind::Sha256, .. } => &ring_signature::RSA_PSS_SHA256,
        SignatureMethod::Pss { hash: HashKind::Sha384, .. } => &ring_signature::RSA_PSS_SHA384,
        SignatureMethod::Pss { hash: HashKind::Sha512, .. } => &ring_signature::RSA_PSS_SHA512,
        _ => return None,
    })
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrivateKey").finish_non_exhaustive()
    }
}

/// A private key, and what its certificate says that the key is.
#[derive(Debug)]
pub struct HandshakeKey {
    pub key: Arc<PrivateKey>,
    pub kind: KeyKind,
}

impl SigningKey for HandshakeKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        SCHEMES.into_iter().find_map(|scheme| {
            let method = SignatureMethod::of_scheme(scheme)?;
            let is_chosen = match (self.kind, method) {
                // rustls removes these from an offer in TLS 1.3.
                (KeyKind::Rsa, SignatureMethod::Pkcs1(_)) => offered.contains(&scheme),
                // In TLS 1.2, rustls removes the schemes for these keys. Their twins for RSA keys remain.
                (KeyKind::RsaPss(_), _) => {
                    self.kind.fits_tls13(scheme)
                        && offered.iter().any(|&twin| SignatureMethod::of_scheme(twin) == Some(method))
                }
                _ => self.kind.fits_tls13(scheme) && offered.contains(&scheme),
            };
            is_chosen.then(|| Box::new(HandshakeSigner { key: self.key.clone(), scheme, method }) as _)
        })
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match self.kind {
            KeyKind::Rsa | KeyKind::RsaPss(_) => SignatureAlgorithm::RSA,
            KeyKind::P256 | KeyKind::P384 | KeyKind::P521 => SignatureAlgorithm::ECDSA,
            KeyKind::Ed25519 => SignatureAlgorithm::ED25519,
        }
    }
}

#[derive(Debug)]
struct HandshakeSigner {
    key: Arc<PrivateKey>,
    scheme: SignatureScheme,
    method: SignatureMethod,
}

impl Signer for HandshakeSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let failure = || Error::General(format!("our key cannot sign with {:?}", self.method));
        self.key.sign(self.method, message).ok_or_else(failure)
    }

    fn scheme(&self) -> SignatureScheme {
        self.scheme
    }
}
