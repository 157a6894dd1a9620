//! The keys that govern threads and cores.

use std::time::Duration;

use super::error::ConfigError;
use super::source::ConfigSource;

const MAX_SHARDS: i64 = 1024;
const MAX_CORE: usize = 1023;

/// How a thread waits for its sockets and files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoDriver {
    IoUring,
    Epoll,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreConfig {
    pub shards: Option<usize>,
    /// Shards take these in turn. Empty leaves the choice to the server.
    pub shard_cores: Vec<usize>,
    pub sequencer: Option<usize>,
    pub pin: bool,
    /// How long a shard stays awake for a commit.
    pub commit_spin: Option<Duration>,
    /// How long a shard stays awake for the next request.
    pub request_spin: Option<Duration>,
}

impl CoreConfig {
    pub(super) fn read(source: &mut ConfigSource) -> Result<Self, ConfigError> {
        let list = source.ours("ringkeeper.shardCores");
        let list = list.parsed("a list of cores, such as 2,4-7", parse_list)?;
        Ok(Self {
            shards: source.ours("ringkeeper.shards").number(1..=MAX_SHARDS)?,
            shard_cores: list.unwrap_or_default(),
            sequencer: source.ours("ringkeeper.sequencerCore").number(0..=MAX_CORE as i64)?,
            pin: source.ours("ringkeeper.pin").boolean(true)?,
            commit_spin: spin_length(source, "ringkeeper.commitSpinMicros")?,
            request_spin: spin_length(source, "ringkeeper.requestSpinMicros")?,
        })
    }
}

/// How long a thread that has run out of work looks for more before it sleeps.
pub(super) fn spin(source: &mut ConfigSource) -> Result<Duration, ConfigError> {
    spin_length(source, "ringkeeper.spinMicros").map(Option::unwrap_or_default)
}

fn spin_length(source: &mut ConfigSource, key: &'static str) -> Result<Option<Duration>, ConfigError> {
    Ok(source.ours(key).number(0..=1_000_000)?.map(Duration::from_micros))
}

/// `None` is io_uring where it works, and epoll elsewhere.
pub(super) fn io_driver(source: &mut ConfigSource) -> Result<Option<IoDriver>, ConfigError> {
    let wanted = source.ours("ringkeeper.ioDriver").parsed("auto, io_uring or epoll", |name| match name {
        "auto" => Some(None),
        "io_uring" => Some(Some(IoDriver::IoUring)),
        "epoll" => Some(Some(IoDriver::Epoll)),
        _ => None,
    })?;
    Ok(wanted.flatten())
}

/// The form that `taskset -c` takes.
pub fn parse_list(text: &str) -> Option<Vec<usize>> {
    let mut cores = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        if first > last || last > MAX_CORE || cores.len() + last - first >= MAX_SHARDS as usize {
            return None;
        }
        cores.extend(first..=last);
    }
    Some(cores)
}
