//! Lets webpki verify certificates and revocation lists that Java accepts but webpki will not parse.
//!
//! webpki is given a copy in the form that it wants, and makes all of its checks on that. When it
//! comes to the copy's signature, the same algorithm is run over the bytes that were really signed.

use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Decode, Encode, ErrorKind, Result, Tag, TagNumber, Tagged};
use rustls::pki_types::{AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm};

/// How an extension begins that is the basic constraints, 2.5.29.19.
const BASIC_CONSTRAINTS: &[u8] = &[0x06, 3, 0x55, 0x1d, 19];
/// A list of one extension: a CRL number, 2.5.29.20, of zero.
const CRL_NUMBER_ZERO: &[u8] = &[0x30, 12, 0x30, 10, 0x06, 3, 0x55, 0x1d, 20, 0x04, 3, 0x02, 1, 0];

pub struct RewrittenDer {
    pub der: Vec<u8>,
    rewritten_body: Vec<u8>,
    signed_body: Vec<u8>,
}

pub fn element(tag: Tag, content: &[u8]) -> Result<Vec<u8>> {
    AnyRef::new(tag, content)?.to_der()
}

pub fn tagged(number: u32) -> Tag {
    Tag::ContextSpecific { constructed: true, number: TagNumber(number) }
}

impl RewrittenDer {
    /// Sets the version to 3, and removes the basic constraints: Java lets a peer's own certificate be
    /// a CA.
    pub fn for_end_entity(der: &[u8]) -> Result<Self> {
        Self::new(der, |fields| {
            let mut rewritten_body = element(tagged(0), &2u8.to_der()?)?;
            for field in
                fields.iter().skip(fields.first().is_some_and(|first| first.tag() == tagged(0)).into())
            {
                if field.tag() == tagged(3) {
                    let mut extensions = Vec::<AnyRef<'_>>::from_der(field.value())?;
                    extensions.retain(|extension| !extension.value().starts_with(BASIC_CONSTRAINTS));
                    rewritten_body.extend(element(tagged(3), &extensions.to_der()?)?);
                } else {
                    rewritten_body.extend(field.to_der()?);
                }
            }
            Ok(rewritten_body)
        })
    }

    /// Sets the version to 2, and adds an extension if there is none.
    pub fn for_revocation_list(der: &[u8]) -> Result<Self> {
        Self::new(der, |fields| {
            let mut rewritten_body = Vec::new();
            if fields.first().is_some_and(|first| first.tag() != Tag::Integer) {
                rewritten_body.extend(1u8.to_der()?);
            }
            for field in fields {
                rewritten_body.extend(field.to_der()?);
            }
            if fields.last().is_some_and(|last| last.tag() != tagged(0)) {
                rewritten_body.extend(element(tagged(0), CRL_NUMBER_ZERO)?);
            }
            Ok(rewritten_body)
        })
    }

    fn new(der: &[u8], rewrite: impl FnOnce(&[AnyRef<'_>]) -> Result<Vec<u8>>) -> Result<Self> {
        let [signed_body, algorithm, signature] = Vec::<AnyRef<'_>>::from_der(der)?[..] else {
            return Err(ErrorKind::Failed.into());
        };
        let signed_body = signed_body.to_der()?;
        let rewritten_body = element(Tag::Sequence, &rewrite(&Vec::from_der(&signed_body)?)?)?;
        let der = element(
            Tag::Sequence,
            &[&rewritten_body[..], &algorithm.to_der()?, &signature.to_der()?].concat(),
        )?;
        Ok(Self { der, rewritten_body, signed_body })
    }
}

/// A signature algorithm that, given a rewritten body, verifies the signature of the original body.
pub struct OriginalBytesVerifier<'a> {
    pub algorithm: &'static dyn SignatureVerificationAlgorithm,
    pub rewritten: &'a [&'a RewrittenDer],
}

impl SignatureVerificationAlgorithm for OriginalBytesVerifier<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> std::result::Result<(), InvalidSignature> {
        let rewritten = self.rewritten.iter().find(|rewritten| rewritten.rewritten_body == message);
        self.algorithm.verify_signature(
            key,
            rewritten.map_or(message, |rewritten| &rewritten.signed_body),
            signature,
        )
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}

impl std::fmt::Debug for OriginalBytesVerifier<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.algorithm.fmt(f)
    }
}
