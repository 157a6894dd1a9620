//! Why connections end.

use proto::{DecodeError, SessionId, Zxid};
use state::acl::AuthError;
use state::messages::CloseReason;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DisconnectReason {
    /// The client hung up, closed its session, or has had the answer to its word.
    #[error("it is finished")]
    Finished,
    #[error("its session expired")]
    SessionExpired,
    #[error("its session moved to another connection")]
    SessionMoved,
    #[error("this server is not serving")]
    NotServing,
    #[error("its session gets a new password when it reconnects")]
    NewPassword,
    #[error("no leader was found in time")]
    SuspendedTooLong,
    #[error("this server is stuck, and the others may expire its session")]
    SequencerStuck,
    #[error("it had no session in time")]
    Sessionless,
    #[error("it was idle without a session, and another caller needed its descriptor")]
    IdleOnFullPort,
    #[error("the limit on open files has no room for another client; raise `ulimit -n` or LimitNOFILE=")]
    NoDescriptor,
    #[error("this server is read-only, and takes only new sessions that accept that")]
    ReadOnly,
    #[error("it has seen zxid {seen}, and this server only {ours}")]
    Ahead { seen: Zxid, ours: Zxid },
    #[error("it gave the wrong password for session {0}")]
    WrongPassword(SessionId),
    #[error("connection_throttle_tokens has run out")]
    ConnectionThrottle,
    #[error("it announced a frame of {len} bytes, and the limit is {limit} (see jute.maxbuffer)")]
    FrameLength { len: i32, limit: usize },
    #[error("it sent a malformed frame: {0}")]
    Malformed(#[from] DecodeError),
    #[error("it sent an unknown opcode")]
    UnknownOpcode,
    #[error("its credential was refused: {0}")]
    Auth(AuthError),
    #[error("it has no identity of a scheme in enforce.auth.schemes")]
    AuthRequired,
    #[error("it failed SASL")]
    SaslFailed,
    #[error("too many Kerberos tickets are waiting to be checked")]
    KerberosBusy,
    #[error("too many four-letter words are waiting")]
    WordsBusy,
    #[error("it does not read the answer to its four-letter word")]
    WordUnread,
    #[error("the reply to its multiRead would pass {0} bytes")]
    ReplyLimit(usize),
    #[error("its unread watch events have passed {0} bytes")]
    EventLimit(usize),
    #[error("its watches passed {0} bytes")]
    WatchLimit(usize),
    #[error("it has neither read nor finished a request for its session's timeout")]
    Stalled,
    #[error("its request would take large ones past largeRequestMaxBytes")]
    LargeRequest,
    #[error("its request waited for longer than its session timeout")]
    Stale,
    #[error("a read that it sent can no longer be answered in order")]
    ReadOvertaken,
    #[error("the operator kicked it")]
    Kicked,
    #[error("its address is banned; see `ringkeeper kick --list`")]
    Banned,
}

impl From<CloseReason> for DisconnectReason {
    fn from(reason: CloseReason) -> Self {
        match reason {
            CloseReason::SessionClosed => Self::Finished,
            CloseReason::SessionExpired => Self::SessionExpired,
            CloseReason::SessionMoved => Self::SessionMoved,
            CloseReason::NotServing => Self::NotServing,
            CloseReason::NewPassword => Self::NewPassword,
        }
    }
}
