//! The allocator asks for transparent huge pages. They speed up a large tree, but cost an idle server a
//! few MiB for each thread, so they are disabled until the process has grown. The shards' heaps never get them.

use std::time::Duration;
use std::{fs, io, thread};

use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

const LARGE_BYTES: usize = 64 << 20;
/// Checks are frequent at first, while a snapshot may be loading.
const FIRST_INTERVAL: Duration = Duration::from_millis(4);
const LONGEST_INTERVAL: Duration = Duration::from_millis(250);

/// Returns whether [`allow_once_large`] should follow: not if the parent process had disabled huge
/// pages.
pub fn disable_until_large() -> bool {
    transparent_huge_pages_are_disabled() == Ok(false) && disable_transparent_huge_pages(true).is_ok()
}

pub fn allow_once_large() -> io::Result<()> {
    let watch = || {
        let mut interval = FIRST_INTERVAL;
        while resident_bytes().is_some_and(|bytes| bytes < LARGE_BYTES) {
            thread::sleep(interval);
            interval = LONGEST_INTERVAL.min(interval * 9 / 8);
        }
        if let Err(error) = disable_transparent_huge_pages(false) {
            tracing::warn!("cannot turn huge pages on: {error}");
        }
    };
    thread::Builder::new().name("huge-pages".into()).spawn(watch).map(drop)
}

fn resident_bytes() -> Option<usize> {
    let statm = fs::read_to_string("/proc/self/statm").ok()?;
    let pages: usize = statm.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}
