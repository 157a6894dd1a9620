//! Why a configuration is refused.

use std::fmt::Display;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{key} is {value:?}, but it must be {allowed}")]
    BadValue { key: String, value: String, allowed: String },
    #[error(
        "{key} asks for {feature}, which ringkeeper does not have; it will not run with less protection than was asked for. Remove the key to run without that"
    )]
    Unsupported { key: String, feature: &'static str },
    #[error("cannot use {path:?}: {reason}")]
    File { path: PathBuf, reason: String },
    #[error("{0} is not set; add it to the configuration (keys are case-sensitive)")]
    Missing(&'static str),
    #[error("{0}")]
    Invalid(String),
    /// Two names that must agree have different addresses, for now.
    #[error("{0}")]
    NamesDiffer(String),
}

impl ConfigError {
    /// `allowed` completes "it must be".
    pub fn bad_value(key: &str, value: &str, allowed: impl Display) -> Self {
        let hint = if value.contains('#') { " (# begins a comment only at the start of a line)" } else { "" };
        Self::BadValue {
            key: key.escape_debug().to_string(),
            value: value.to_owned(),
            allowed: format!("{allowed}{hint}"),
        }
    }

    pub(super) fn in_file(path: &Path, reason: impl Display) -> Self {
        Self::File { path: path.to_owned(), reason: reason.to_string() }
    }
}
