//! Why a call fails.

use std::io;

use proto::{DecodeError, ErrorCode};

use crate::security::sasl::SaslError;
use crate::security::tls;

/// The first byte of the record with which a TLS server refuses what it cannot read.
const TLS_ALERT: u8 = 0x15;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(io::Error),
    #[error("the server closed the connection")]
    Closed,
    #[error("the server did not answer in time")]
    TimedOut,
    #[error("the session has expired")]
    Expired,
    #[error("the server answered {0:?}")]
    Refused(ErrorCode),
    #[error("SASL failed: {0}")]
    Sasl(#[from] SaslError),
    #[error("the server's message is malformed: {0}")]
    Malformed(DecodeError),
    #[error("that port speaks HTTP; give --servers the client port, which is usually 2181")]
    HttpPort,
    #[error("that port speaks TLS; give --trust-store, or name the plain port")]
    TlsPort,
    #[error("that port speaks another protocol; give --servers the client port, which is usually 2181")]
    OtherProtocol,
    #[error(
        "the server closed the connection in the TLS handshake; name a port with TLS, such as secureClientPort, or leave out --trust-store"
    )]
    NoTls,
    #[error("the server answered request {0} out of turn")]
    OutOfOrder(i32),
    #[error("more than {} watch events are waiting to be read", MAX_WAITING_EVENTS)]
    TooManyEvents,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, WouldBlock};
        match error.kind() {
            BrokenPipe | ConnectionReset => Self::Closed,
            TimedOut | WouldBlock => Self::TimedOut,
            _ => Self::Io(tls::explain(error)),
        }
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::BadLength(len) if len.to_be_bytes() == *b"HTTP" => Self::HttpPort,
            DecodeError::BadLength(len) if matches!(len.to_be_bytes(), [TLS_ALERT, 3, ..]) => Self::TlsPort,
            DecodeError::BadLength(len)
                if len.to_be_bytes().iter().all(|byte| (b' '..=b'~').contains(byte)) =>
            {
                Self::OtherProtocol
            }
            error => Self::Malformed(error),
        }
    }
}

pub(super) const MAX_WAITING_EVENTS: usize = 1 << 20;
