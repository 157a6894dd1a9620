//! What a reload changes for the admin server, and what it reports.

use std::fmt;
use std::time::Duration;

/// The settings that a reload may change.
#[derive(Clone, Debug)]
pub struct LiveSettings {
    /// The words that are answered. `*` stands for all.
    pub whitelist: Vec<String>,
    pub max_connections_per_address: usize,
    pub min_session_timeout_ms: i32,
    pub max_session_timeout_ms: i32,
    pub purge_interval: Option<Duration>,
}

impl LiveSettings {
    pub fn new(whitelist: &[String], clients: &shard::Settings, purge_interval: Option<Duration>) -> Self {
        Self {
            whitelist: whitelist.to_vec(),
            max_connections_per_address: clients.max_connections_per_address,
            min_session_timeout_ms: clients.min_session_timeout_ms,
            max_session_timeout_ms: clients.max_session_timeout_ms,
            purge_interval,
        }
    }

    pub(super) fn allows_word(&self, word: &str) -> bool {
        self.whitelist.iter().any(|name| name == "*" || name == word)
    }
}

/// Names keys, and never their values.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct ReloadReport {
    pub applied: Vec<String>,
    pub needs_restart: Vec<String>,
    /// Keys that a restart would not put in force either, such as mistyped ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
}

impl ReloadReport {
    pub fn is_all_in_force(&self) -> bool {
        self.needs_restart.is_empty() && self.ignored.is_empty()
    }
}

impl fmt::Display for ReloadReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("reloaded the files")?;
        for (lead, keys) in [
            ("now in force", &self.applied),
            ("changed, but in force only after a restart", &self.needs_restart),
            ("changed, but ignored, as `ringkeeper doctor` explains", &self.ignored),
        ] {
            if !keys.is_empty() {
                write!(f, "; {lead}: {}", keys.join(", ").escape_debug())?;
            }
        }
        Ok(())
    }
}
