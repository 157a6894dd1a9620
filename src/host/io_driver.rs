//! Whether the shards and the sequencer wait on io_uring or on epoll.

use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use io_uring::{IoUring, opcode};
use memmap2::{Advice, MmapMut};

use crate::config::IoDriver;

/// glommio refuses to start with a lower limit.
const MIN_LOCKED_FOR_SHARDS: u64 = 512 << 10;
/// Enough for the sequencer's ring and a trial ring.
const MIN_LOCKED_FOR_SEQUENCER: u64 = 32 << 10;
/// More than the ring with which glommio examines the kernel.
const TRIAL_LOCKED_BYTES: usize = 64 << 10;
/// A killed server's rings go on counting as locked memory for a moment.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

const RAISE_LOCKED: &str =
    "raise the limit with `ulimit -l`, systemd's LimitMEMLOCK= or Docker's --ulimit memlock=";

/// The driver of one thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DriverChoice {
    IoUring {
        is_required: bool,
    },
    Epoll {
        /// Why io_uring is not used, with the remedy. `None` if the settings ask for epoll.
        cause: Option<String>,
    },
}

impl DriverChoice {
    pub fn new(wanted: Option<IoDriver>) -> Self {
        match wanted {
            Some(IoDriver::Epoll) => Self::Epoll { cause: None },
            _ => Self::IoUring { is_required: wanted.is_some() },
        }
    }

    pub fn is_epoll(&self) -> bool {
        matches!(self, Self::Epoll { .. })
    }

    /// Calls `make` if the choice is io_uring. A failure turns the choice to epoll, unless the settings
    /// forbid that. `None` means epoll.
    pub fn try_io_uring<T>(&mut self, make: impl FnOnce() -> io::Result<T>) -> io::Result<Option<T>> {
        let Self::IoUring { is_required } = *self else { return Ok(None) };
        match make().map_err(|error| explain(&error)) {
            Ok(made) => Ok(Some(made)),
            Err(cause) if is_required => Err(io::Error::other(format!(
                "ringkeeper.ioDriver=io_uring, but {cause}. Without that setting the server runs on epoll"
            ))),
            Err(cause) => {
                *self = Self::Epoll { cause: Some(cause) };
                Ok(None)
            }
        }
    }
}

/// The drivers of a server's threads.
#[derive(Clone, Debug)]
pub struct IoDrivers {
    pub sequencer: DriverChoice,
    pub shards: Vec<DriverChoice>,
}

impl IoDrivers {
    /// A thread may still turn to epoll as it starts, if locked memory has run out by then.
    pub fn choose(wanted: Option<IoDriver>, shards: usize, locked_limit: u64) -> io::Result<Self> {
        let mut sequencer = DriverChoice::new(wanted);
        let trial = sequencer.try_io_uring(|| trial_ring(locked_limit))?;
        let mut shard = sequencer.clone();
        if let Some(trial) = trial {
            shard.try_io_uring(|| check_for_glommio(&trial, locked_limit))?;
        }
        Ok(Self { sequencer, shards: vec![shard; shards] })
    }

    /// Says which threads run on epoll against the settings' wish, and why.
    pub fn fallback(&self) -> Option<String> {
        [&self.sequencer].into_iter().chain(&self.shards).find_map(|choice| match choice {
            DriverChoice::Epoll { cause: Some(cause) } => Some(format!("using {self}, because {cause}")),
            _ => None,
        })
    }
}

impl fmt::Display for IoDrivers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let on_epoll = self.shards.iter().filter(|shard| shard.is_epoll()).count();
        let shards = self.shards.len();
        match (self.sequencer.is_epoll(), on_epoll) {
            (false, 0) => write!(f, "io_uring"),
            (true, _) if on_epoll == shards => write!(f, "epoll"),
            (false, _) if on_epoll == shards => {
                write!(f, "epoll for the shards and io_uring for the sequencer")
            }
            (false, _) => write!(f, "epoll for {on_epoll} of {shards} shards and io_uring for the rest"),
            (true, _) => write!(f, "epoll for the sequencer and {on_epoll} of {shards} shards"),
        }
    }
}

/// A ring that has carried out one operation.
fn trial_ring(locked_limit: u64) -> io::Result<IoUring> {
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    let may_be_released = |error: &io::Error| {
        error.raw_os_error() == Some(libc::ENOMEM)
            && locked_limit >= MIN_LOCKED_FOR_SEQUENCER
            && Instant::now() < deadline
    };
    let mut ring = loop {
        match IoUring::new(2) {
            Err(error) if may_be_released(&error) => thread::sleep(RETRY_INTERVAL),
            result => break result?,
        }
    };
    // The newest feature that is needed: a wait with a timeout.
    if !ring.params().is_feature_ext_arg() {
        return Err(io::Error::other(
            "this kernel's io_uring is too old; that of Linux 5.11 or later is needed",
        ));
    }
    // SAFETY: the entry refers to no memory.
    unsafe { ring.submission().push(&opcode::Nop::new().build()) }.expect("a new ring has room");
    ring.submit()?;
    Ok(ring)
}

fn check_for_glommio(trial: &IoUring, locked_limit: u64) -> io::Result<()> {
    if locked_limit < MIN_LOCKED_FOR_SHARDS {
        return Err(io::Error::other(format!(
            "the limit on locked memory is {} KiB, and the shards' rings need {} KiB; {RAISE_LOCKED}",
            locked_limit >> 10,
            MIN_LOCKED_FOR_SHARDS >> 10
        )));
    }
    trial.submitter().register_probe(&mut io_uring::Probe::new())
}

/// Fails unless a little more memory can be locked now. The trial is of a buffer, because the kernel
/// gives a buffer's share back at once, and a ring's only later.
pub fn check_locked_room() -> io::Result<()> {
    let mut memory = MmapMut::map_anon(TRIAL_LOCKED_BYTES)?;
    // A huge page would count whole. The advice fails only where there are none.
    let _ = memory.advise(Advice::NoHugePage);
    let ring = IoUring::new(2)?;
    let buffer = libc::iovec { iov_base: memory.as_mut_ptr().cast(), iov_len: memory.len() };
    // SAFETY: the ring carries out no operation, and is dropped before the memory.
    unsafe { ring.submitter().register_buffers(&[buffer]) }?;
    ring.submitter().unregister_buffers()
}

fn explain(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => format!(
            "io_uring is forbidden: {error}; allow it in the seccomp profile, the sysctl kernel.io_uring_disabled or the SELinux policy"
        ),
        Some(libc::ENOSYS) => {
            format!(
                "io_uring is missing: {error}; it needs Linux 5.11 or later, and a seccomp profile that allows it"
            )
        }
        Some(libc::ENOMEM) => {
            format!("io_uring is short of locked memory, which this user's processes share; {RAISE_LOCKED}")
        }
        Some(_) => format!("io_uring failed: {error}"),
        None => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(wanted: Option<IoDriver>, errno: i32) -> io::Result<DriverChoice> {
        let mut choice = DriverChoice::new(wanted);
        choice.try_io_uring::<()>(|| Err(io::Error::from_raw_os_error(errno))).map(|_| choice)
    }

    #[test]
    fn every_refusal_leads_to_epoll_unless_io_uring_is_required() {
        for errno in [libc::EPERM, libc::EACCES, libc::ENOSYS, libc::ENOMEM, libc::EINVAL] {
            assert!(matches!(refused(None, errno), Ok(DriverChoice::Epoll { cause: Some(_) })));
            assert_eq!(refused(Some(IoDriver::Epoll), errno).unwrap(), DriverChoice::Epoll { cause: None });
            let error = refused(Some(IoDriver::IoUring), errno).unwrap_err();
            assert!(error.to_string().contains("ringkeeper.ioDriver"));
        }
    }

    #[test]
    fn the_sequencer_keeps_io_uring_where_only_glommio_is_refused() {
        let drivers = IoDrivers::choose(None, 2, 64 << 10).unwrap();
        assert_eq!(drivers.to_string(), "epoll for the shards and io_uring for the sequencer");
        assert!(drivers.fallback().unwrap().contains("64 KiB"));
        assert_eq!(IoDrivers::choose(None, 2, u64::MAX).unwrap().to_string(), "io_uring");
        assert_eq!(IoDrivers::choose(Some(IoDriver::Epoll), 2, u64::MAX).unwrap().fallback(), None);
    }
}
