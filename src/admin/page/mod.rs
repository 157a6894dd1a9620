//! The status page: its files, and the figures that it polls. The page gets paths, but never znode
//! data.

mod figures;

use serde_json::json;

use super::monitor::Monitor;

macro_rules! by_name {
    ($($name:literal),*) => { &[$(($name, include_str!($name))),*] };
}

const SCRIPTS: &[(&str, &str)] = by_name![
    "dom.js",
    "health.js",
    "load.js",
    "members.js",
    "page.js",
    "plot.js",
    "poll.js",
    "stages.js",
    "traffic.js",
    "units.js"
];

/// The content type and the body for `path`. Fields that the caller may not list are null.
pub(super) fn content(
    monitor: &Monitor,
    path: &str,
    may_list: impl Fn() -> bool,
) -> Option<(&'static str, String)> {
    if path == "/" {
        return Some(("text/html; charset=utf-8", include_str!("index.html").into()));
    }
    Some(match path.strip_prefix("/status/")? {
        "page.css" => ("text/css; charset=utf-8", include_str!("page.css").into()),
        "icon.svg" => ("image/svg+xml", include_str!("icon.svg").into()),
        "figures" => ("application/json", figures::take(monitor, may_list()).to_string()),
        "advice" => ("application/json", json!(may_list().then(|| (monitor.advice)())).to_string()),
        name => ("text/javascript; charset=utf-8", SCRIPTS.iter().find(|script| script.0 == name)?.1.into()),
    })
}
