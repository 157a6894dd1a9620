//! The allocator asks for transparent huge pages, which speed up loading a large tree. But the kernel may take
//! 20 ms to supply one, in the thread that first touches it, and they cost an idle server a few MiB for each
//! thread. So the process gets new ones only while it loads its data, and only once it has grown.

use std::time::Duration;
use std::{fs, io, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

const LARGE_BYTES: usize = 64 << 20;
const CHECK_INTERVAL: Duration = Duration::from_millis(4);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HugePages {
    ForLoading,
    /// The parent process has disabled them, or the kernel lets no process choose.
    AsInherited,
}

impl HugePages {
    pub fn disable() -> Self {
        if transparent_huge_pages_are_disabled() == Ok(false) && disable_transparent_huge_pages(true).is_ok()
        {
            Self::ForLoading
        } else {
            Self::AsInherited
        }
    }

    /// What `load` has put in huge pages stays there.
    pub fn allow_during<T>(self, load: impl FnOnce() -> T) -> io::Result<T> {
        if self == Self::AsInherited {
            return Ok(load());
        }
        let loaded = thread::scope(|scope| {
            let (_loading, ended) = crossbeam_channel::bounded(0);
            let watcher = thread::Builder::new().name("huge-pages".into());
            watcher.spawn_scoped(scope, move || allow_once_large(&ended)).map(|_| load())
        });
        disable_transparent_huge_pages(true)?;
        loaded
    }
}

fn allow_once_large(ended: &Receiver<()>) {
    while resident_bytes().is_some_and(|bytes| bytes < LARGE_BYTES) {
        if ended.recv_timeout(CHECK_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
    if let Err(error) = disable_transparent_huge_pages(false) {
        tracing::warn!("cannot turn huge pages on: {error}");
    }
}

fn resident_bytes() -> Option<usize> {
    let statm = fs::read_to_string("/proc/self/statm").ok()?;
    let pages: usize = statm.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}
