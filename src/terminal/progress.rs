//! Progress on standard error, shown only on a terminal and wiped when it is dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

fn styled(bar: ProgressBar, doing: &'static str, template: &str) -> ProgressBar {
    bar.with_style(ProgressStyle::with_template(template).expect("the template is sound")).with_message(doing)
}

pub fn spinner(doing: &'static str) -> ProgressBar {
    let bar = styled(ProgressBar::new_spinner(), doing, "{spinner} {msg} {elapsed}");
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

pub fn count(doing: &'static str, total: usize) -> ProgressBar {
    styled(ProgressBar::new(total as u64), doing, "{msg} {wide_bar} {pos}/{len} {eta}")
}

pub fn bytes(doing: &'static str, total: u64) -> ProgressBar {
    styled(ProgressBar::new(total), doing, "{msg} {wide_bar} {bytes}/{total_bytes} {eta}")
}
