//! What a reload changes for the admin server, and what it reports.

use std::fmt;

/// The settings that a reload may change.
#[derive(Clone, Debug)]
pub struct LiveSettings {
    /// The words that are answered. `*` stands for all.
    pub whitelist: Vec<String>,
    pub max_connections_per_address: usize,
    pub min_session_timeout_ms: i32,
    pub max_session_timeout_ms: i32,
}

impl LiveSettings {
    pub fn new(whitelist: &[String], clients: &shard::Settings) -> Self {
        Self {
            whitelist: whitelist.to_vec(),
            max_connections_per_address: clients.max_connections_per_address,
            min_session_timeout_ms: clients.min_session_timeout_ms,
            max_session_timeout_ms: clients.max_session_timeout_ms,
        }
    }
}

/// Names keys, and never their values.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct ReloadReport {
    pub applied: Vec<String>,
    pub needs_restart: Vec<String>,
}

impl fmt::Display for ReloadReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("reloaded the files")?;
        for (lead, keys) in [
            ("now in force", &self.applied),
            ("changed, but in force only after a restart", &self.needs_restart),
        ] {
            if !keys.is_empty() {
                write!(f, "; {lead}: {}", keys.join(", ").escape_debug())?;
            }
        }
        Ok(())
    }
}
