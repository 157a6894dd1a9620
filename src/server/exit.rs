//! Why the server stops, and with which exit status.

use std::fmt::Display;
use std::io;

use crate::config::ConfigError;
use crate::host::preflight::PreflightError;
use crate::host::requirements;

/// ZooKeeper's exit codes, on which supervisors' rules may depend.
#[derive(Clone, Copy)]
pub(super) enum ServerExit {
    Clean = 0,
    Unexpected = 1,
    BadConfiguration = 2,
    UnusableDirectory = 3,
    AdminPortTaken = 4,
    PeerPortTaken = 14,
}

pub(super) struct ServerFailure {
    pub exit: ServerExit,
    pub reason: String,
}

impl ServerFailure {
    pub fn new(exit: ServerExit, reason: String) -> Self {
        Self { exit, reason }
    }

    pub fn unexpected(reason: impl Display) -> Self {
        Self::new(ServerExit::Unexpected, format!("{reason:#}"))
    }
}

impl From<ConfigError> for ServerFailure {
    fn from(error: ConfigError) -> Self {
        // Supervisors do not restart after a bad setting, but a name's address may yet change.
        let may_pass = matches!(error, ConfigError::NamesDiffer(_));
        Self::new(
            if may_pass { ServerExit::Unexpected } else { ServerExit::BadConfiguration },
            error.to_string(),
        )
    }
}

impl From<io::Error> for ServerFailure {
    fn from(error: io::Error) -> Self {
        Self::unexpected(format!("cannot start: {}", requirements::explain(&error)))
    }
}

impl From<PreflightError> for ServerFailure {
    fn from(error: PreflightError) -> Self {
        match error {
            PreflightError::Config(error) => error.into(),
            PreflightError::Io(error) => error.into(),
            PreflightError::Requirement(reason) => Self::unexpected(reason),
        }
    }
}
