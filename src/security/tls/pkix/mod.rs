//! Judges a chain of certificates as the JDK's `PKIXValidator` does, with its default settings.
//!
//! The libraries for the web follow other rules: they refuse much that private authorities issue, and
//! ignore key usage.

mod name_constraints;
mod policies;

use anyhow::{Result, anyhow, ensure};

use self::policies::PolicyState;
use super::certificate::{Certificate, TlsSide, extension, quoted};
use super::names::CanonicalName;

/// Java's `jdk.tls.maxCertificateChainLength`.
const CHAIN_MAX: usize = 10;
/// In a chain that is out of order. Java's `PKIXBuilderParameters` has the same limit.
const INTERMEDIATES_MAX: usize = 5;
/// Limits the work for a chain that is out of order, in which many certificates have one name.
const SEARCH_STEPS_MAX: usize = 24;

/// A certificate of the trust store. Its dates and constraints do not count, as in Java.
pub struct Anchor {
    der: Vec<u8>,
    subject: CanonicalName,
    key: Vec<u8>,
}

impl Anchor {
    pub fn new(certificate: &Certificate<'_>) -> Self {
        Self {
            der: certificate.as_raw().to_vec(),
            subject: certificate.subject_name.clone(),
            key: certificate.public_key().raw.to_vec(),
        }
    }
}

/// Checks that a certificate, the first argument, has not been revoked by its issuer.
pub type RevocationCheck<'a> = &'a dyn Fn(&Certificate<'_>, &Certificate<'_>) -> Result<()>;

pub struct Validator<'a> {
    pub anchors: &'a [Anchor],
    /// In seconds since 1970.
    pub now: i64,
    pub check_revocation: RevocationCheck<'a>,
}

/// From the peer's own certificate to one that an anchor has signed.
type CertPath<'a> = Vec<&'a Certificate<'a>>;

impl Validator<'_> {
    /// `others` are the further certificates that the peer has sent.
    pub fn validate(&self, own: &[u8], others: &[&[u8]], side: TlsSide) -> Result<()> {
        ensure!(others.len() < CHAIN_MAX, "the chain has more than {CHAIN_MAX} certificates; shorten it");
        if self.anchors.iter().any(|anchor| anchor.der == own) {
            return Ok(());
        }
        let own = Certificate::parse(own)?;
        let others = others.iter().map(|der| Certificate::parse(der)).collect::<Result<Vec<_>>>()?;
        match self.path_as_sent(&own, &others) {
            Some(path) => self.check_path(&path)?,
            None => self.search(&mut vec![&own], &others, &mut { SEARCH_STEPS_MAX })?,
        }
        own.check_purpose(side).map_err(|fault| own.blame(fault))
    }

    fn anchors_named(&self, name: &CanonicalName) -> impl Iterator<Item = &Anchor> {
        self.anchors.iter().filter(move |anchor| anchor.subject == *name)
    }

    /// `None` unless the chain leads to an anchor in the order in which it was sent.
    fn path_as_sent<'a>(
        &self,
        own: &'a Certificate<'a>,
        others: &'a [Certificate<'a>],
    ) -> Option<CertPath<'a>> {
        let mut path = vec![own];
        let mut wanted = &own.issuer_name;
        for next in others {
            if next.subject_name != *wanted {
                return None;
            }
            if self.anchors_named(wanted).any(|anchor| anchor.key == next.public_key().raw) {
                return Some(path);
            }
            path.push(next);
            wanted = &next.issuer_name;
        }
        self.anchors_named(wanted).next().map(|_| path)
    }

    /// Tries the path, and then each way to extend it. The error is that of the last attempt.
    fn search<'a>(
        &self,
        path: &mut CertPath<'a>,
        others: &'a [Certificate<'a>],
        steps: &mut usize,
    ) -> Result<()> {
        let top = path[path.len() - 1];
        let mut outcome = self.check_path(path);
        for next in others.iter().filter(|next| next.subject_name == top.issuer_name) {
            if outcome.is_ok() || *steps == 0 {
                break;
            }
            let intermediates = path[1..].iter().chain([&next]).filter(|link| !link.is_self_issued()).count();
            if intermediates <= INTERMEDIATES_MAX && path.iter().all(|link| link.as_raw() != next.as_raw()) {
                // A copy of the anchor would only hide why the shorter path failed.
                if self.anchors_named(&next.subject_name).any(|anchor| anchor.key == next.public_key().raw) {
                    continue;
                }
                *steps -= 1;
                path.push(next);
                outcome = self.search(path, others, steps);
                path.pop();
            }
        }
        outcome
    }

    fn check_path(&self, path: &[&Certificate<'_>]) -> Result<()> {
        let top = path[path.len() - 1];
        let mut error = top.blame(anyhow!(
            "is from an unknown issuer, {}; add that authority to the trust store, or its chain to the \
             key store",
            quoted(top.issuer())
        ));
        for anchor in self.anchors_named(&top.issuer_name) {
            let anchor = Certificate::parse(&anchor.der)?;
            if is_identified_by(&anchor, top) {
                match self.check_path_from(&anchor, path) {
                    Ok(()) => return Ok(()),
                    Err(cause) => error = cause,
                }
            }
        }
        Err(error)
    }

    /// RFC 5280, section 6.1. Each signature is checked before what it covers is interpreted.
    fn check_path_from(&self, anchor: &Certificate<'_>, path: &[&Certificate<'_>]) -> Result<()> {
        if !anchor.is_before_v3() {
            anchor.check_is_authority().map_err(|fault| anchor.blame(fault))?;
        }
        let mut policies = PolicyState::new(path.len());
        for (at, link) in path.iter().enumerate().rev() {
            let above = &path[at + 1..];
            let mut check = || {
                link.check_signed_by(above.first().map_or(anchor, |issuer| issuer))?;
                link.check_dates(self.now)?;
                link.check_extensions()?;
                link.key()?;
                if at == 0 || !link.is_self_issued() {
                    above.iter().try_for_each(|authority| name_constraints::check(link, authority))?;
                }
                if at > 0 {
                    check_intermediate(link, &path[1..at], above.is_empty())?;
                }
                policies.advance(link, at == 0)
            };
            check().map_err(|fault| link.blame(fault))?;
        }

        // Last, or a stranger could choose which addresses are fetched.
        for (at, link) in path.iter().enumerate().rev() {
            let issuer = path.get(at + 1).map_or(anchor, |issuer| issuer);
            (self.check_revocation)(link, issuer).map_err(|fault| link.blame(fault))?;
        }
        Ok(())
    }
}

/// `below` are the intermediates between this one and the peer's own certificate.
fn check_intermediate(link: &Certificate<'_>, below: &[&Certificate<'_>], is_top: bool) -> Result<()> {
    // An old root may have signed its own new key.
    if link.is_before_v3() && link.is_self_issued() && is_top {
        return Ok(());
    }
    link.check_is_authority()?;
    if let Some(limit) = extension!(link, BasicConstraints).and_then(|basic| basic.path_len_constraint) {
        ensure!(
            below.iter().filter(|lower| !lower.is_self_issued()).count() <= limit as usize,
            "allows only {limit} authorities below it; shorten the chain, or raise its pathlen"
        );
    }
    Ok(())
}

/// Whether the anchor has the key id and serial number, if any, that a certificate gives for its issuer.
fn is_identified_by(anchor: &Certificate<'_>, issued: &Certificate<'_>) -> bool {
    let Some(wanted) = extension!(issued, AuthorityKeyIdentifier) else { return true };
    let ids = wanted.key_identifier.as_ref().zip(extension!(anchor, SubjectKeyIdentifier));
    ids.is_none_or(|(wanted, actual)| wanted == actual)
        && (anchor.is_before_v3()
            || wanted.authority_cert_serial.is_none_or(|serial| serial == anchor.raw_serial()))
}
