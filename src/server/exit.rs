//! Why the server stops, and with which exit status.

use std::fmt::Display;
use std::io;

use crate::config::ConfigError;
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

pub(super) struct ServerFailure(pub ServerExit, pub String);

impl ServerFailure {
    pub fn unexpected(reason: impl Display) -> Self {
        Self(ServerExit::Unexpected, format!("{reason:#}"))
    }
}

impl From<ConfigError> for ServerFailure {
    fn from(error: ConfigError) -> Self {
        Self(ServerExit::BadConfiguration, error.to_string())
    }
}

impl From<io::Error> for ServerFailure {
    fn from(error: io::Error) -> Self {
        Self::unexpected(format!("cannot start: {}", requirements::explain(&error)))
    }
}
