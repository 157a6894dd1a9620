//! One certificate, and the checks that need no other.

use std::ops::Deref;

use anyhow::{Result, anyhow, bail, ensure};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{KeyUsage, ParsedExtension};
use x509_parser::x509::{X509Name, X509Version};

use super::names::{self, CanonicalName};
use super::signatures::{PublicKey, SignatureMethod};

/// Server Gated Crypto, by Netscape and by Microsoft. Java takes either in place of serverAuth.
const OLD_SERVER_USAGES: [&str; 2] = ["2.16.840.1.113730.4.1", "1.3.6.1.4.1.311.10.3.3"];
const NETSCAPE_CERT_TYPE: &str = "2.16.840.1.113730.1.1";
const SUBJECT_ALT_NAME: &str = "2.5.29.17";
/// Key usage, basic constraints, name constraints, policies, policy mappings, policy constraints,
/// extended key usage and inhibitAnyPolicy.
const CONSTRAINTS: [&str; 8] =
    ["2.5.29.15", "2.5.29.19", "2.5.29.30", "2.5.29.32", "2.5.29.33", "2.5.29.36", "2.5.29.37", "2.5.29.54"];
/// Of a name in a message.
const NAME_CHARS_MAX: usize = 200;

/// The first extension of a kind.
macro_rules! extension {
    ($holder:expr, $kind:ident) => {
        $holder.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            x509_parser::extensions::ParsedExtension::$kind(value) => Some(value),
            _ => None,
        })
    };
}
pub(super) use extension;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TlsSide {
    Client,
    Server,
}

/// The errors of the `check` methods continue a sentence that [`Certificate::blame`] begins.
pub struct Certificate<'a> {
    parsed: X509Certificate<'a>,
    pub subject_name: CanonicalName,
    pub issuer_name: CanonicalName,
}

impl<'a> Deref for Certificate<'a> {
    type Target = X509Certificate<'a>;

    fn deref(&self) -> &Self::Target {
        &self.parsed
    }
}

pub fn quoted(name: &X509Name<'_>) -> String {
    format!("{:?}", String::from_iter(names::rfc2253(name).chars().take(NAME_CHARS_MAX)))
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der)
            .map_err(|error| anyhow!("a certificate is damaged ({error}); export it again"))?;
        ensure!(
            names::is_read_whole(parsed.subject()) && names::is_read_whole(parsed.issuer()),
            "a certificate has a damaged name; issue it again"
        );
        let subject_name = CanonicalName::new(parsed.subject());
        let issuer_name = CanonicalName::new(parsed.issuer());
        Ok(Self { parsed, subject_name, issuer_name })
    }

    pub fn blame(&self, fault: anyhow::Error) -> anyhow::Error {
        anyhow!("the certificate of {} {fault}", quoted(self.subject()))
    }

    pub fn key(&self) -> Result<PublicKey<'_>> {
        PublicKey::parse(self.public_key())
    }

    pub fn is_self_issued(&self) -> bool {
        self.subject_name == self.issuer_name
    }

    pub fn is_before_v3(&self) -> bool {
        matches!(self.version(), X509Version::V1 | X509Version::V2)
    }

    pub fn allows(&self, usage: fn(&KeyUsage) -> bool) -> bool {
        extension!(self, KeyUsage).is_none_or(usage)
    }

    /// `now` is in seconds since 1970.
    pub fn check_dates(&self, now: i64) -> Result<()> {
        let validity = self.validity();
        ensure!(
            validity.not_before.timestamp() <= now,
            "is not valid before {}; check the clocks",
            validity.not_before
        );
        ensure!(now <= validity.not_after.timestamp(), "expired on {}; renew it", validity.not_after);
        Ok(())
    }

    pub fn check_extensions(&self) -> Result<()> {
        ensure!(self.extensions_map().is_ok(), "has an extension twice; issue it again");
        ensure!(
            self.version() == X509Version::V3 || self.is_before_v3() && self.extensions().is_empty(),
            "has a wrong version; issue it again"
        );
        for extension in self.extensions() {
            let id = extension.oid.to_id_string();
            let is_constraint = CONSTRAINTS.contains(&&*id);
            let is_damaged = match extension.parsed_extension() {
                ParsedExtension::ParseError { .. } => true,
                // The parser gives this for lists that it cannot read.
                ParsedExtension::NameConstraints(names) => {
                    names.permitted_subtrees.is_none() && names.excluded_subtrees.is_none()
                }
                _ => !names::is_minimal(&extension.oid),
            };
            if is_damaged && (extension.critical || is_constraint || id == NETSCAPE_CERT_TYPE) {
                bail!("has a damaged extension {id}; issue it again");
            }
            if extension.critical && !is_constraint && id != SUBJECT_ALT_NAME {
                bail!("has the unknown critical extension {id}; issue it without that, or not as critical");
            }
        }
        ensure!(
            self.subject().iter().next().is_some()
                || matches!(self.subject_alternative_name(), Ok(Some(names)) if names.critical),
            "has neither a subject nor a critical subjectAltName; issue it with a subject"
        );
        Ok(())
    }

    pub fn check_purpose(&self, side: TlsSide) -> Result<()> {
        ensure!(
            self.allows(KeyUsage::digital_signature),
            "may not sign handshakes; issue it with digitalSignature in its keyUsage"
        );
        let usage = extension!(self, ExtendedKeyUsage).filter(|usage| !usage.any);
        let netscape = extension!(self, NSCertType);
        match side {
            TlsSide::Client => {
                ensure!(
                    usage.is_none_or(|usage| usage.client_auth),
                    "is not for clients; issue it with clientAuth in its extendedKeyUsage"
                );
                ensure!(
                    netscape.is_none_or(|kind| kind.ssl_client()),
                    "is not for clients; issue it without nsCertType"
                );
            }
            TlsSide::Server => {
                ensure!(
                    usage.is_none_or(|usage| usage.server_auth
                        || usage.other.iter().any(|id| OLD_SERVER_USAGES.contains(&&*id.to_id_string()))),
                    "is not for servers; issue it with serverAuth in its extendedKeyUsage"
                );
                ensure!(
                    netscape.is_none_or(|kind| kind.ssl_server()),
                    "is not for servers; issue it without nsCertType"
                );
            }
        }
        Ok(())
    }

    pub fn check_is_authority(&self) -> Result<()> {
        ensure!(self.is_ca(), "is not an authority, yet has signed another; issue it with CA:TRUE");
        ensure!(
            self.allows(KeyUsage::key_cert_sign),
            "may not sign certificates; issue it with keyCertSign in its keyUsage"
        );
        Ok(())
    }

    pub fn check_signed_by(&self, issuer: &Certificate<'_>) -> Result<()> {
        let method = SignatureMethod::parse(&self.signature_algorithm)?;
        let name = || quoted(issuer.subject());
        let key = issuer.key().map_err(|fault| anyhow!("is from {}, which {fault}", name()))?;
        ensure!(
            self.signature_algorithm == self.tbs_certificate.signature
                && key.has_signed(method, self.tbs_certificate.as_ref(), &self.signature_value.data),
            "is not signed by the key of {}; if that authority has a new key, add it to the trust store",
            name()
        );
        Ok(())
    }
}
