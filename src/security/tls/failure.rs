//! The cause and the remedy of a failed handshake.

use std::io;

use rustls::{AlertDescription, CertificateError, Error, InvalidMessage, PeerIncompatible};

/// Rewords an error from rustls, and leaves any other as it is.
pub fn explain(error: io::Error) -> io::Error {
    let Some(cause) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) else { return error };
    let remedy = match cause {
        Error::InvalidCertificate(CertificateError::Other(refusal)) => {
            return io::Error::new(error.kind(), refusal.to_string());
        }
        Error::NoCertificatesPresented => {
            "give it a key store from an authority in our trust store, or set clientAuth=want"
        }
        Error::AlertReceived(
            AlertDescription::BadCertificate
            | AlertDescription::CertificateExpired
            | AlertDescription::CertificateRequired
            | AlertDescription::CertificateUnknown
            | AlertDescription::UnknownCA
            | AlertDescription::UnsupportedCertificate,
        ) => "the other side refuses our certificate; compare our key store with its trust store",
        Error::PeerIncompatible(PeerIncompatible::NoSignatureSchemesInCommon) => {
            "the other side cannot use our kind of key; RSA and EC on P-256 suit every client"
        }
        Error::PeerIncompatible(_) => {
            "both sides need TLS 1.2 or 1.3 with AES-GCM or ChaCha20; see enabledProtocols and ciphersuites"
        }
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "the other side does not speak TLS on this port"
        }
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{cause}: {remedy}"))
}
