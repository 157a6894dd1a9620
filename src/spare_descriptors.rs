//! For when descriptors run out despite the budget: the system's table is full, or somebody has lowered
//! the limit. The server's own files then get a few that were kept back, or else wait.

use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::event::{EventfdFlags, eventfd};

pub const SPARES: usize = 8;
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Locked from giving up a spare until a file has its place.
static KEPT: Mutex<Vec<OwnedFd>> = Mutex::new(Vec::new());
static IS_SHORT: AtomicBool = AtomicBool::new(true);

pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Repeats `open` for as long as it fails for want of a descriptor.
pub fn open_or_wait<T>(mut open: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut warned_at = None::<Instant>;
    let mut result = open();
    while let Err(error) = &result
        && is_shortage(error)
    {
        let mut kept = KEPT.lock().expect("a panic ends the process");
        IS_SHORT.store(true, Relaxed);
        if kept.pop().is_some() {
            result = open();
            continue;
        }
        drop(kept);
        if warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            tracing::warn!("waiting to open a file: {error}; see `ulimit -n` and the sysctl fs.file-max");
            warned_at = Some(Instant::now());
        }
        thread::sleep(RETRY_INTERVAL);
        result = open();
    }
    result
}

/// Call this before accepting a caller. It fails while a caller would take a spare's place.
pub fn replenish() -> io::Result<()> {
    if IS_SHORT.load(Relaxed) {
        let mut kept = KEPT.try_lock().map_err(|_| io::Error::from_raw_os_error(libc::EMFILE))?;
        while kept.len() < SPARES {
            kept.push(eventfd(0, EventfdFlags::CLOEXEC)?);
        }
        IS_SHORT.store(false, Relaxed);
    }
    Ok(())
}
