//! When the certificates that a port shows run out.

use std::cmp::Reverse;

use super::certificate::Certificate;
use super::names;

/// Of a subject in a metric's label.
const SUBJECT_CHARS_MAX: usize = 200;

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct CertificateExpiry {
    /// `client`, `quorum`, `admin` or `metrics`.
    pub port: String,
    pub subject: String,
    /// In hex.
    pub serial: String,
    /// In seconds since 1970.
    pub not_after: i64,
    /// The server's own, and not that of an authority above it.
    pub is_own: bool,
}

/// Each chain begins with the key's own certificate. Of `trusted`, only the issuers of the chains count.
pub(super) fn list(
    port: &str,
    chains: &[Vec<Certificate<'_>>],
    trusted: &[Certificate<'_>],
) -> Vec<CertificateExpiry> {
    let links =
        chains.iter().flat_map(|chain| chain.iter().enumerate().map(|(place, link)| (link, place == 0)));
    let is_issuer =
        |one: &&Certificate<'_>| chains.iter().flatten().any(|link| link.issuer_name == one.subject_name);
    let mut all = Vec::from_iter(links.chain(trusted.iter().filter(is_issuer).map(|one| (one, false))));
    all.sort_by_key(|(one, is_own)| (Reverse(one.validity().not_after.timestamp()), !is_own));
    // A certificate that a store holds beside its renewal is not needed any more.
    let mut latest: Vec<(&Certificate<'_>, bool)> = Vec::new();
    for (one, is_own) in all {
        let renews = |later: &Certificate<'_>| {
            later.subject_name == one.subject_name
                && later.public_key().algorithm == one.public_key().algorithm
        };
        if !latest.iter().any(|(later, _)| renews(later)) {
            latest.push((one, is_own));
        }
    }
    let describe = |(one, is_own): (&Certificate<'_>, bool)| CertificateExpiry {
        port: port.into(),
        subject: names::rfc2253(one.subject()).chars().take(SUBJECT_CHARS_MAX).collect(),
        serial: one.serial.to_str_radix(16),
        not_after: one.validity().not_after.timestamp(),
        is_own,
    };
    latest.into_iter().map(describe).collect()
}
