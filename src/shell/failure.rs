//! Why a command failed, in the words that scripts know from zkCli.

use proto::ErrorCode;

pub(super) type ShellResult<T = ()> = Result<T, ShellFailure>;

#[derive(Debug)]
pub(super) struct ShellFailure {
    pub message: String,
    pub status: u8,
}

/// A call that did not succeed.
pub(super) enum CallError {
    Refused(ErrorCode, String),
    Unsent(String),
}

/// Turns one refusal into `None`.
pub(super) fn unless<T>(expected: ErrorCode, result: Result<T, CallError>) -> Result<Option<T>, CallError> {
    match result {
        Err(CallError::Refused(code, _)) if code == expected => Ok(None),
        result => result.map(Some),
    }
}

impl From<String> for ShellFailure {
    fn from(message: String) -> Self {
        Self { message, status: 1 }
    }
}

impl From<&str> for ShellFailure {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl From<CallError> for ShellFailure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(code, path) => explain(code, &path).into(),
            CallError::Unsent(message) => message.into(),
        }
    }
}

fn explain(code: ErrorCode, path: &str) -> String {
    let lead = match code {
        ErrorCode::NoNode => "Node does not exist",
        ErrorCode::NoChildrenForEphemerals => "Ephemerals cannot have children",
        ErrorCode::NodeExists => "Node already exists",
        ErrorCode::NotEmpty => "Node not empty",
        ErrorCode::NotReadOnly => "Not a read-only call",
        ErrorCode::InvalidAcl => "Acl is not valid ",
        ErrorCode::NoAuth => "Insufficient permission ",
        ErrorCode::BadArguments => "Arguments are not valid ",
        ErrorCode::BadVersion => "version No is not valid ",
        ErrorCode::QuotaExceeded => "Quota has exceeded ",
        ErrorCode::ReconfigInProgress => return "Another reconfiguration is in progress".into(),
        ErrorCode::NewConfigNoQuorum => {
            return "No quorum of new config is connected and up-to-date: start the new servers first".into();
        }
        _ => return keeper_error(code, path),
    };
    format!("{lead}: {path}")
}

pub(super) fn keeper_error(code: ErrorCode, path: &str) -> String {
    let plain = format!("{code:?}");
    let name = match code {
        ErrorCode::InvalidAcl => "InvalidACL",
        ErrorCode::SessionExpired => "Session expired",
        ErrorCode::SessionMoved => "Session moved",
        ErrorCode::EphemeralOnLocalSession => "Ephemeral node on local session",
        ErrorCode::NoWatcher => "No such watcher",
        ErrorCode::ReconfigDisabled => "Reconfig is disabled",
        ErrorCode::SessionClosedRequireAuth => "Session closed because client failed to authenticate",
        ErrorCode::ThrottledOp => "Op throttled due to high load",
        _ => &plain,
    };
    format!("KeeperErrorCode = {name}{}{path}", if path.is_empty() { "" } else { " for " })
}
