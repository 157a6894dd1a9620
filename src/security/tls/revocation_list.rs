//! One revocation list, and which certificates it speaks for.

use ahash::HashSet;
use anyhow::{Result, anyhow, ensure};
use x509_parser::extensions::{DistributionPointName, GeneralName, KeyUsage, ParsedExtension};

use super::certificate::{Certificate, extension};
use super::names::CanonicalName;
use super::signatures::SignatureMethod;

/// How far Java lets the issuer's clock be off.
const CLOCK_SKEW_SECONDS: i64 = 15 * 60;

pub struct RevocationList {
    pub issuer: CanonicalName,
    this_update: i64,
    next_update: Option<i64>,
    serials: HashSet<Vec<u8>>,
    /// If not empty, the list is only for certificates that point to one of these.
    points: Vec<String>,
    covers_authorities: bool,
    covers_others: bool,
    /// Not a delta, an indirect list, or one for some reasons only.
    is_complete: bool,
    method: SignatureMethod,
    signed: Vec<u8>,
    signature: Vec<u8>,
}

fn full_names<'a>(point: &'a Option<DistributionPointName<'a>>) -> &'a [GeneralName<'a>] {
    if let Some(DistributionPointName::FullName(names)) = point { names } else { &[] }
}

/// Where the certificate says that its lists are.
pub fn distribution_points<'a>(certificate: &'a Certificate<'_>) -> Vec<&'a GeneralName<'a>> {
    let points = extension!(certificate, CRLDistributionPoints).into_iter().flat_map(|all| &all.points);
    let complete = points.filter(|point| point.reasons.is_none() && point.crl_issuer.is_none());
    complete.flat_map(|point| full_names(&point.distribution_point)).collect()
}

impl RevocationList {
    pub fn parse(der: &[u8]) -> Result<Self> {
        let (_, list) =
            x509_parser::parse_x509_crl(der).map_err(|error| anyhow!("it is not a list: {error}"))?;
        let scope = extension!(list, IssuingDistributionPoint);
        let points = scope.into_iter().flat_map(|scope| full_names(&scope.distribution_point));
        let is_understood = list.extensions().iter().all(|extension| {
            !extension.critical
                || matches!(extension.parsed_extension(), ParsedExtension::IssuingDistributionPoint(_))
        });
        let is_partial = scope.is_some_and(|scope| {
            scope.indirect_crl
                || scope.only_contains_attribute_certs
                || scope.only_some_reasons.is_some()
                || matches!(scope.distribution_point, Some(DistributionPointName::NameRelativeToCRLIssuer(_)))
        });
        Ok(Self {
            issuer: CanonicalName::new(list.issuer()),
            this_update: list.last_update().timestamp(),
            next_update: list.next_update().map(|time| time.timestamp()),
            serials: list.iter_revoked_certificates().map(|entry| entry.serial().to_bytes_be()).collect(),
            points: points.map(ToString::to_string).collect(),
            covers_authorities: scope.is_none_or(|scope| !scope.only_contains_user_certs),
            covers_others: scope.is_none_or(|scope| !scope.only_contains_ca_certs),
            is_complete: is_understood && !is_partial,
            method: SignatureMethod::parse(&list.signature_algorithm)
                .map_err(|fault| anyhow!("it {fault}"))?,
            signed: list.tbs_cert_list.as_ref().to_vec(),
            signature: list.signature_value.data.to_vec(),
        })
    }

    /// Whether the list names the certificate, or else why the list cannot say.
    pub fn revokes(&self, certificate: &Certificate<'_>, issuer: &Certificate<'_>, now: i64) -> Result<bool> {
        ensure!(
            issuer.key()?.has_signed(self.method, &self.signed, &self.signature),
            "the list is not signed by the issuer's key"
        );
        ensure!(issuer.allows(KeyUsage::crl_sign), "the issuer lacks cRLSign in its keyUsage");
        ensure!(
            self.this_update - CLOCK_SKEW_SECONDS <= now
                && self.next_update.is_some_and(|next| now <= next + CLOCK_SKEW_SECONDS),
            "the list is out of date"
        );
        ensure!(self.is_complete, "the list is a delta, is indirect, or is for some reasons only");
        let is_pointed_to = self.points.is_empty()
            || distribution_points(certificate).iter().any(|point| self.points.contains(&point.to_string()));
        let is_covered = if certificate.is_ca() { self.covers_authorities } else { self.covers_others };
        ensure!(is_pointed_to && is_covered, "the list is for other certificates");
        Ok(self.serials.contains(&certificate.serial.to_bytes_be()))
    }
}
