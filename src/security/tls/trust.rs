//! Whether the other side's certificate is trusted. Its host name is checked after the handshake.

use std::fmt;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, ProtocolVersion,
    SignatureScheme,
};

use super::certificate::{Certificate, TlsSide};
use super::pkix::{Anchor, Validator};
use super::revocation::Revocation;
use super::signatures::{SCHEMES, SignatureMethod};

/// Limits the list of issuers that is sent to a client. Java refuses a handshake message above 32 KiB.
const HINT_BYTES_MAX: usize = 24 << 10;

pub struct TrustVerifier {
    anchors: Vec<Anchor>,
    hints: Vec<DistinguishedName>,
    revocation: Option<Revocation>,
    client_auth: ClientAuth,
}

impl TrustVerifier {
    pub fn new(trusted: &[Certificate<'_>], revocation: Option<Revocation>, client_auth: ClientAuth) -> Self {
        let subjects = trusted.iter().map(|certificate| certificate.subject().as_raw().to_vec());
        let mut hints = Vec::from_iter(subjects.map(DistinguishedName::from));
        if hints.iter().map(|hint| hint.as_ref().len() + 2).sum::<usize>() > HINT_BYTES_MAX {
            hints.clear();
        }
        Self { anchors: trusted.iter().map(Anchor::new).collect(), hints, revocation, client_auth }
    }

    fn verify(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        side: TlsSide,
        now: UnixTime,
    ) -> Result<(), Error> {
        let now = now.as_secs() as i64;
        let validator = Validator {
            anchors: &self.anchors,
            now,
            check_revocation: &|certificate, issuer| {
                self.revocation.as_ref().map_or(Ok(()), |lists| lists.check(certificate, issuer, now))
            },
        };
        validator.validate(own, &Vec::from_iter(others.iter().map(AsRef::as_ref)), side).map_err(refusal)
    }
}

/// The proof that a peer holds the key of its certificate.
fn verify_handshake(
    version: ProtocolVersion,
    message: &[u8],
    own: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let own = Certificate::parse(own).map_err(refusal)?;
    let check = || {
        let key = own.key()?;
        let method = SignatureMethod::of_scheme(signed.scheme)
            .filter(|_| version == ProtocolVersion::TLSv1_2 || key.kind.fits_tls13(signed.scheme))
            .ok_or_else(|| anyhow!("was used with {:?}, which was not offered for it", signed.scheme))?;
        ensure!(
            key.has_signed(method, message, signed.signature()),
            "is not for the key that signed the handshake; put the two that belong together in the key store"
        );
        Ok(HandshakeSignatureValid::assertion())
    };
    check().map_err(|fault| refusal(own.blame(fault)))
}

/// The other side is sent the alert certificate_unknown.
fn refusal(error: anyhow::Error) -> Error {
    CertificateError::Other(OtherError(Arc::from(error.into_boxed_dyn_error()))).into()
}

/// The methods that both of rustls's verifier traits have.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            own: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_handshake(ProtocolVersion::TLSv1_2, message, own, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            own: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_handshake(ProtocolVersion::TLSv1_3, message, own, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            SCHEMES.to_vec()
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
