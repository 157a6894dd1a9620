//! Whether the other side's certificate is trusted. Its host name is checked after the handshake.

use std::fmt;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme, crypto,
};
use webpki::{EndEntityCert, ExpirationPolicy, KeyUsage, RevocationOptionsBuilder};
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;
use x509_parser::x509::X509Version;

use super::legacy_cert::{OriginalBytesVerifier, RewrittenDer};
use super::revocation::{Revocation, RevocationList};

/// Limits the list of issuers that is sent to a client. Java refuses a handshake message above 32 KiB.
const HINT_BYTES_MAX: usize = 24 << 10;

pub struct TrustVerifier {
    /// Each is trusted as a peer's own certificate.
    certificates: Vec<CertificateDer<'static>>,
    /// The trusted certificates that may sign others.
    authorities: Vec<TrustAnchor<'static>>,
    hints: Vec<DistinguishedName>,
    revocation: Option<Revocation>,
    client_auth: ClientAuth,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TlsSide {
    Client,
    Server,
}

impl TrustVerifier {
    pub fn new(
        certificates: Vec<CertificateDer<'static>>,
        revocation: Option<Revocation>,
        client_auth: ClientAuth,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> anyhow::Result<Self> {
        let mut authorities = Vec::new();
        let mut hints = Vec::new();
        for der in &certificates {
            let (_, certificate) = parse_x509_certificate(der)?;
            hints.push(DistinguishedName::from(certificate.subject().as_raw().to_vec()));
            // Otherwise a client that is trusted by its own certificate could sign itself any name.
            let is_old_root =
                certificate.version() == X509Version::V1 && certificate.subject() == certificate.issuer();
            if certificate.is_ca() || is_old_root {
                authorities.push(webpki::anchor_from_trusted_cert(der)?.to_owned());
            }
        }
        if hints.iter().map(|hint| hint.as_ref().len() + 2).sum::<usize>() > HINT_BYTES_MAX {
            hints.clear();
        }
        Ok(Self { certificates, authorities, hints, revocation, client_auth, algorithms })
    }

    fn verify(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        role: TlsSide,
        now: UnixTime,
    ) -> Result<(), Error> {
        let (_, certificate) = parse_x509_certificate(own).map_err(|_| CertificateError::BadEncoding)?;
        if self.certificates.iter().any(|trusted| trusted[..] == own[..]) {
            return Ok(check_trusted(&certificate, role, now)?);
        }
        let rewritten = rewrite(own)?;
        let chain = self.find_chain(&rewritten, others, role, now, &[]).map_err(refusal)?;
        if let Some(revocation) = &self.revocation {
            let lists = revocation.lists_for([&own[..]].into_iter().chain(chain.iter().map(|der| &der[..])));
            if lists.is_empty() {
                return Err(CertificateError::UnknownRevocationStatus.into());
            }
            self.find_chain(&rewritten, &chain, role, now, &lists).map_err(refusal)?;
        }
        Ok(())
    }

    /// Returns the certificates between this one and an authority. If there are `lists`, each
    /// certificate needs a current one from its issuer.
    fn find_chain(
        &self,
        own: &RewrittenDer,
        others: &[CertificateDer<'_>],
        role: TlsSide,
        now: UnixTime,
        lists: &[Arc<RevocationList>],
    ) -> Result<Vec<CertificateDer<'static>>, webpki::Error> {
        let rewritten: &Vec<_> = &lists.iter().map(|list| &list.rewritten).chain([own]).collect();
        let verifiers: Vec<_> = self
            .algorithms
            .all
            .iter()
            .map(|&algorithm| OriginalBytesVerifier { algorithm, rewritten })
            .collect();
        let algorithms: Vec<_> =
            verifiers.iter().map(|one| one as &dyn SignatureVerificationAlgorithm).collect();
        let lists: Vec<_> = lists.iter().map(|list| &list.parsed).collect();
        let revocation = RevocationOptionsBuilder::new(&lists).ok();
        let revocation =
            revocation.map(|options| options.with_expiration_policy(ExpirationPolicy::Enforce).build());
        let usage = if role == TlsSide::Client { KeyUsage::client_auth() } else { KeyUsage::server_auth() };
        let der = CertificateDer::from(&own.der[..]);
        let own = EndEntityCert::try_from(&der)?;
        let path =
            own.verify_for_usage(&algorithms, &self.authorities, others, now, usage, revocation, None)?;
        Ok(path.intermediate_certificates().map(|link| link.der().into_owned()).collect())
    }
}

/// Checks the dates and the purpose of a certificate that is itself in the trust store.
fn check_trusted(
    certificate: &X509Certificate<'_>,
    role: TlsSide,
    now: UnixTime,
) -> Result<(), CertificateError> {
    let validity = certificate.validity();
    let now = now.as_secs() as i64;
    let usage =
        certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?.map(|usage| usage.value);
    if now < validity.not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > validity.not_after.timestamp() {
        Err(CertificateError::Expired)
    } else if usage.is_some_and(|usage| {
        !(usage.any || if role == TlsSide::Client { usage.client_auth } else { usage.server_auth })
    }) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

fn rewrite(der: &[u8]) -> Result<RewrittenDer, CertificateError> {
    RewrittenDer::for_end_entity(der).map_err(|_| CertificateError::BadEncoding)
}

/// The kind decides which alert the other side is sent.
fn refusal(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::CertExpired { .. } => CertificateError::Expired,
        webpki::Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::CertRevoked => CertificateError::Revoked,
        webpki::Error::UnknownRevocationStatus => CertificateError::UnknownRevocationStatus,
        webpki::Error::CrlExpired { .. } => CertificateError::ExpiredRevocationList,
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        webpki::Error::RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}

/// The methods that both of rustls's verifier traits have: the proof that a peer holds its key.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            own: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls12_signature(message, &rewrite(own)?.der.into(), signed, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            own: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls13_signature(message, &rewrite(own)?.der.into(), signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for TrustVerifier {
    verify_signatures!();

    fn offer_client_auth(&self) -> bool {
        self.client_auth != ClientAuth::None
    }

    fn client_auth_mandatory(&self) -> bool {
        self.client_auth == ClientAuth::Need
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(own, others, TlsSide::Client, now).map(|()| ClientCertVerified::assertion())
    }
}

impl ServerCertVerifier for TrustVerifier {
    verify_signatures!();

    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(own, others, TlsSide::Server, now).map(|()| ServerCertVerified::assertion())
    }
}

impl fmt::Debug for TrustVerifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrustVerifier").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Want,
    #[default]
    Need,
}
