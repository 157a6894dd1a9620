//! The progress bar.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// How often threads look at the stop flag and publish their progress.
pub(super) const TICK: Duration = Duration::from_millis(100);

/// Draws on standard error if that is a terminal, and clears itself when dropped.
pub(super) fn progress_bar(stage: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:15} {bar:30} {percent:>3}% {msg}");
    ProgressBar::new(length).with_style(style.expect("the template is valid")).with_prefix(stage)
}
