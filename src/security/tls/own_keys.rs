//! The keys of a key store with their chains, and which of them a handshake uses.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::certificate::{Certificate, TlsSide};
use super::private_key::{HandshakeKey, PrivateKey};
use super::signatures::KEY_KINDS;

const STRONG_RSA_BITS: usize = 2048;

pub fn now() -> i64 {
    UnixTime::now().as_secs() as i64
}

#[derive(Clone, Debug)]
pub struct OwnKey(Arc<CertifiedKey>);

impl OwnKey {
    /// `chain` holds the key's own certificate anywhere. All are in DER.
    pub fn new(key: &[u8], chain: &[Vec<u8>]) -> Result<Self> {
        let key = PrivateKey::parse(key)
            .with_context(|| format!("its key is damaged, or is not {KEY_KINDS}; make a new key"))?;
        let chain = chain.iter().map(|der| Certificate::parse(der)).collect::<Result<Vec<_>>>()?;
        let is_for_key = |link: &Certificate<'_>| *link.public_key().subject_public_key.data == key.public;
        let own =
            chain.iter().filter(|link| is_for_key(link)).min_by_key(|link| link.check_dates(now()).is_err());
        let own =
            own.context("it holds no certificate for its key; add the one that was issued for that key")?;
        let kind = own.key().map_err(|fault| own.blame(fault))?.kind;
        let ordered = [own].into_iter().chain(chain.iter().filter(|link| !is_for_key(link)));
        let ordered = ordered.map(|link| CertificateDer::from(link.as_raw().to_vec())).collect();
        Ok(Self(Arc::new(CertifiedKey::new(ordered, Arc::new(HandshakeKey { key: Arc::new(key), kind })))))
    }

    fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.cert
    }

    /// The key's own certificate comes first.
    pub fn certificates(&self) -> Vec<Certificate<'_>> {
        self.chain().iter().map(|der| Certificate::parse(der).expect("`new` has parsed it")).collect()
    }

    /// Checks the key's own certificate and its issuer's. Those above may be cross-signed for old peers,
    /// and a root's dates do not count.
    fn check_dates(&self, now: i64) -> Result<()> {
        let chain = self.certificates();
        let own = &chain[0];
        own.check_dates(now).map_err(|fault| own.blame(fault))?;
        let issuers =
            chain[1..].iter().filter(|link| link.subject_name == own.issuer_name && !link.is_self_issued());
        let verdicts = issuers.map(|link| link.check_dates(now).map_err(|fault| link.blame(fault)));
        verdicts.min_by_key(Result::is_err).unwrap_or(Ok(()))
    }

    fn check_purpose(&self, side: TlsSide) -> Result<()> {
        let own = &self.certificates()[0];
        own.check_purpose(side).map_err(|fault| own.blame(fault))
    }

    fn check_strength(&self) -> Result<()> {
        let own = &self.certificates()[0];
        match own.key()?.rsa_bits() {
            Some(bits @ ..STRONG_RSA_BITS) => {
                Err(own
                    .blame(anyhow::anyhow!("has a weak key of {bits} bits; make one of {STRONG_RSA_BITS}")))
            }
            _ => Ok(()),
        }
    }
}

/// Never empty.
#[derive(Debug)]
pub struct OwnKeys(pub Vec<OwnKey>);

impl OwnKeys {
    /// The keys that may replace `old`: those that are valid now, or are in use already.
    pub fn replacing(&self, old: &Self, now: i64) -> Result<Self> {
        let is_in_use = |key: &OwnKey| old.0.iter().any(|old| old.chain() == key.chain());
        let kept = Vec::from_iter(
            self.0.iter().filter(|key| is_in_use(key) || key.check_dates(now).is_ok()).cloned(),
        );
        if kept.is_empty() {
            self.0[0].check_dates(now)?;
        }
        Ok(Self(kept))
    }

    /// The first time after `now` at which a certificate becomes valid.
    pub fn next_start(&self, now: i64) -> Option<i64> {
        let starts =
            self.0.iter().flat_map(OwnKey::certificates).map(|link| link.validity().not_before.timestamp());
        starts.filter(|&start| start > now).min()
    }

    /// What the other side is likely to refuse, whichever key is chosen.
    pub fn faults(&self, sides: &[TlsSide]) -> Vec<anyhow::Error> {
        let of_all = |check: &dyn Fn(&OwnKey) -> Result<()>| {
            self.0.iter().map(check).min_by_key(Result::is_err)?.err()
        };
        let mut faults = Vec::from_iter(of_all(&|key| key.check_dates(now())));
        faults.extend(sides.iter().find_map(|&side| of_all(&|key| key.check_purpose(side))));
        faults.extend(of_all(&OwnKey::check_strength));
        faults
    }

    /// Like Java's PKIX key manager, prefers a key from an issuer that was asked for, then one for this
    /// purpose, and then one that is valid today.
    fn choose(
        &self,
        side: TlsSide,
        schemes: &[SignatureScheme],
        issuers: &[&[u8]],
    ) -> Option<Arc<CertifiedKey>> {
        if let [only] = &self.0[..] {
            return Some(only.0.clone());
        }
        let usable = self.0.iter().filter(|key| key.0.key.choose_scheme(schemes).is_some());
        let best = usable.min_by_key(|key| {
            let is_asked_for =
                key.certificates().iter().any(|link| issuers.contains(&link.issuer().as_raw()));
            [!is_asked_for, key.check_purpose(side).is_err(), key.check_dates(now()).is_err()]
        });
        best.map(|key| key.0.clone())
    }
}

impl ResolvesServerCert for OwnKeys {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let issuers =
            Vec::from_iter(hello.certificate_authorities().into_iter().flatten().map(AsRef::as_ref));
        self.choose(TlsSide::Server, hello.signature_schemes(), &issuers)
    }
}

impl ResolvesClientCert for OwnKeys {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.choose(TlsSide::Client, schemes, issuers)
    }

    fn has_certs(&self) -> bool {
        true
    }
}
