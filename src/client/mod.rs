//! A small client for any server that speaks ZooKeeper's protocol, for ringkeeper's own commands.
//!
//! [`ZkConnection`] frames and orders messages over any stream, blocking or not. [`ZkClient`] adds
//! dialling and blocking, typed calls.

mod calls;
mod connection;
mod hosts;
mod inbox;
mod login;
mod message;
mod options;
#[cfg(test)]
mod tests;

use std::io;

pub use calls::ZkClient;
pub use connection::ZkConnection;
pub use hosts::Host;
pub use hosts::Hosts;
pub use login::Credential;
pub use login::Login;
pub use message::ClientSession;
pub use message::ServerMessage;
pub use message::WatchedEvent;
pub use message::ZkReply;
pub use message::ZkRequest;
pub use options::ConnectOptions;
pub use options::Stream;
use proto::DecodeError;
use proto::ErrorCode;

use crate::security::sasl::SaslError;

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
    #[error("the server answered request {0} out of turn")]
    OutOfOrder(i32),
    #[error("more than {} watch events are waiting to be read", calls::MAX_WAITING_EVENTS)]
    TooManyEvents,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::BrokenPipe;
        use io::ErrorKind::ConnectionReset;
        use io::ErrorKind::TimedOut;
        use io::ErrorKind::WouldBlock;
        match error.kind() {
            BrokenPipe | ConnectionReset => Self::Closed,
            TimedOut | WouldBlock => Self::TimedOut,
            _ => Self::Io(error),
        }
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::Malformed(error)
    }
}
