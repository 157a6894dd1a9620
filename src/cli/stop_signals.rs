//! SIGINT and SIGTERM, for a command that has something to finish first.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};

/// The first signal sets the flag. A second ends the process, with `exit_status`.
pub fn register(exit_status: u8) -> io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // In this order, or the first signal would find the flag set.
        signal_hook::flag::register_conditional_shutdown(signal, exit_status.into(), stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}
