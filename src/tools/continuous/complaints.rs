//! Warnings about a step that is being retried.

use std::time::{Duration, Instant};

const REPEAT_INTERVAL: Duration = Duration::from_secs(60);

/// Logs each new cause at once, a lasting one now and then, and the recovery.
pub struct Complaints {
    doing: &'static str,
    /// The causes that were logged lately, and when.
    logged: Vec<(String, Instant)>,
}

impl Complaints {
    pub fn about(doing: &'static str) -> Self {
        Self { doing, logged: Vec::new() }
    }

    pub fn on_failure(&mut self, error: &anyhow::Error) {
        let cause = error.root_cause().to_string();
        self.logged.retain(|(_, at)| at.elapsed() < REPEAT_INTERVAL);
        if self.logged.iter().all(|(logged, _)| *logged != cause) {
            tracing::warn!("{} failed, and will be tried again: {error:#}", self.doing);
            self.logged.push((cause, Instant::now()));
        }
    }

    pub fn on_success(&mut self) {
        if !std::mem::take(&mut self.logged).is_empty() {
            tracing::info!("{} works again", self.doing);
        }
    }

    pub fn note<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        result.inspect(|_| self.on_success()).inspect_err(|error| self.on_failure(error)).ok()
    }
}
