//! How clients and peers prove who they are.

pub mod sasl;
pub mod tls;

use std::fmt::Arguments;
use std::sync::Mutex;

const COMPLAINTS_PER_SECOND: u32 = 10;

/// Logs why a connection failed, but no more often than a log can bear.
pub fn complain(reason: Arguments<'_>) {
    static WINDOW: Mutex<(u64, u32)> = Mutex::new((0, 0));
    let now = crate::host::clock::now().0 / 1000;
    let (second, count) = &mut *WINDOW.lock().expect("a panic ends the process");
    (*second, *count) = (now, if *second == now { count.saturating_add(1) } else { 1 });
    if *count <= COMPLAINTS_PER_SECOND {
        tracing::warn!("{reason}");
    }
}
