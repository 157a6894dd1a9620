//! Which thread runs on which core.

use std::fmt;
use std::num::NonZero;
use std::time::Duration;

use proto::ServerId;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::interrupts;
use crate::config::{Config, ConfigError, CoreConfig};

/// Longer than a commit takes on a fast disk and network.
const DEFAULT_COMMIT_SPIN: Duration = Duration::from_micros(500);
/// Longer than a round trip in a data centre, and short enough that a shard sleeps at a few thousand requests a second.
const DEFAULT_REQUEST_SPIN: Duration = Duration::from_micros(200);

/// The cores that this process may use.
pub struct AvailableCores {
    /// The affinity mask. Never empty.
    allowed: Vec<usize>,
    /// How many cores' worth of time the cgroup's CPU quota allows.
    usable: usize,
    current: usize,
    /// The core that handles the log device's interrupts. Running the sequencer there saves a
    /// cross-core wake-up for each write.
    log_core: Option<usize>,
}

/// `None` is a thread that is not pinned.
#[derive(Debug, PartialEq, Eq)]
pub struct CpuLayout {
    pub sequencer: Option<usize>,
    pub shards: Vec<Option<usize>>,
    /// The cores without the sequencer or a shard. If there are none, the other threads run anywhere.
    pub spare: Vec<usize>,
    /// How long the sequencer and the shards spin after a commit, while one client writes in a loop.
    pub commit_spin: Duration,
    /// How long a shard spins after a request, while requests follow one another closely.
    pub request_spin: Duration,
}

impl AvailableCores {
    pub fn probe(config: &Config) -> std::io::Result<Self> {
        let mask = sched_getaffinity(None)?;
        let allowed = (0..CpuSet::MAX_CPU).filter(|&core| mask.is_set(core));
        let is_shared = config.ensemble.as_ref().is_some_and(|ensemble| ensemble.membership.shares_hosts());
        Ok(Self {
            allowed: allowed.collect(),
            usable: std::thread::available_parallelism().map_or(1, NonZero::get),
            current: sched_getcpu(),
            log_core: interrupts::core_of_disk(&config.storage.log_dir).filter(|_| !is_shared),
        })
    }

    /// The cores for the default layout, the sequencer's first.
    fn chosen(&self, id: ServerId) -> Vec<usize> {
        let mut cores = self.allowed.clone();
        let first = if self.usable < cores.len() {
            // A CPU quota suggests a shared host. Start at the core that the kernel chose for this
            // process, so that the host's tenants do not all pick the lowest cores.
            cores.partition_point(|&core| core < self.current) % cores.len()
        } else if let Some(index) = cores.iter().position(|&core| Some(core) == self.log_core) {
            index
        } else {
            // Members on one host should not all put their sequencer on one core.
            id.0.rem_euclid(cores.len() as i64) as usize
        };
        cores.rotate_left(first);
        cores
    }

    fn check(&self, key: &str, cores: &[usize]) -> Result<(), ConfigError> {
        match cores.iter().find(|core| !self.allowed.contains(core)) {
            Some(core) => {
                let allowed = format!("among this process's cores, {}", list(&self.allowed));
                Err(ConfigError::bad_value(key, &core.to_string(), allowed))
            }
            None => Ok(()),
        }
    }
}

impl CpuLayout {
    /// The core of each pinned thread, beginning with the sequencer's.
    pub fn hot_cores(&self) -> Vec<usize> {
        self.sequencer.iter().chain(self.shards.iter().flatten()).copied().collect()
    }

    pub fn plan(wanted: &CoreConfig, available: &AvailableCores, id: ServerId) -> Result<Self, ConfigError> {
        available.check("ringkeeper.sequencerCore", wanted.sequencer.as_slice())?;
        available.check("ringkeeper.shardCores", &wanted.shard_cores)?;
        let chosen = available.chosen(id);
        let free = chosen.iter().find(|core| !wanted.shard_cores.contains(core));
        let sequencer = wanted.sequencer.or(free.copied()).unwrap_or(chosen[0]);
        let mut shard_cores = wanted.shard_cores.clone();
        if shard_cores.is_empty() {
            let others = chosen.iter().filter(|&&core| core != sequencer);
            shard_cores.extend(others.take(available.usable - 1));
        }
        if shard_cores.is_empty() {
            shard_cores.push(sequencer);
        }
        let count = wanted.shards.unwrap_or(shard_cores.len());
        let shards: Vec<usize> = shard_cores.into_iter().cycle().take(count).collect();
        let mut spare = available.allowed.clone();
        spare.retain(|core| wanted.pin && *core != sequencer && !shards.contains(core));
        let has_core_each = wanted.pin
            && available.usable == available.allowed.len()
            && available.allowed.len() - spare.len() == shards.len() + 1;
        let usual = |spin| if has_core_each { spin } else { Duration::ZERO };
        let pinned = |core| wanted.pin.then_some(core);
        Ok(Self {
            sequencer: pinned(sequencer),
            shards: shards.into_iter().map(pinned).collect(),
            spare,
            commit_spin: wanted.commit_spin.unwrap_or(usual(DEFAULT_COMMIT_SPIN)),
            request_spin: wanted.request_spin.unwrap_or(usual(DEFAULT_REQUEST_SPIN)),
        })
    }

    /// Keeps this thread, and the unpinned threads that it starts, off the cores of the sequencer and
    /// the shards.
    pub fn move_to_spare_cores(&self) -> std::io::Result<()> {
        if self.spare.is_empty() { Ok(()) } else { move_to(&self.spare) }
    }

    /// For work before the sequencer and the shards start, which may use their cores too.
    pub fn on_all_cores<T>(&self, work: impl FnOnce() -> T) -> std::io::Result<T> {
        if !self.spare.is_empty() {
            move_to(&[self.hot_cores(), self.spare.clone()].concat())?;
        }
        let result = work();
        self.move_to_spare_cores().map(|()| result)
    }
}

/// Moves the calling thread.
pub fn move_to(cores: &[usize]) -> std::io::Result<()> {
    let mut mask = CpuSet::new();
    cores.iter().for_each(|&core| mask.set(core));
    Ok(sched_setaffinity(None, &mask)?)
}

fn list(cores: &[usize]) -> String {
    let cores: Vec<String> = cores.iter().map(usize::to_string).collect();
    cores.join(",")
}

impl fmt::Display for CpuLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |core: Option<usize>| core.map_or("any core".into(), |n| format!("core {n}"));
        writeln!(f, "  sequencer     {}", place(self.sequencer))?;
        for (index, &core) in self.shards.iter().enumerate() {
            writeln!(f, "  shard {index:<7} {}", place(core))?;
        }
        match self.spare[..] {
            [] => writeln!(f, "  housekeeping  any core"),
            [core] => writeln!(f, "  housekeeping  core {core}"),
            _ => writeln!(f, "  housekeeping  cores {}", list(&self.spare)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(wanted: CoreConfig, allowed: &[usize], usable: usize, id: i64) -> Option<[Vec<usize>; 3]> {
        let available = AvailableCores { allowed: allowed.to_vec(), usable, current: 6, log_core: Some(9) };
        let layout = CpuLayout::plan(&wanted, &available, ServerId(id)).ok()?;
        let shards = layout.shards.into_iter().flatten().collect();
        Some([Vec::from_iter(layout.sequencer), shards, layout.spare])
    }

    fn cores(shards: Option<usize>, shard_cores: &[usize], sequencer: Option<usize>) -> CoreConfig {
        CoreConfig {
            shards,
            shard_cores: shard_cores.to_vec(),
            sequencer,
            pin: true,
            commit_spin: None,
            request_spin: None,
        }
    }

    #[test]
    fn the_default_gives_the_sequencer_a_core_and_shards_the_rest() {
        let default = |allowed, usable, id| plan(cores(None, &[], None), allowed, usable, id);
        assert_eq!(default(&[2, 4, 6], 3, 0), Some([vec![2], vec![4, 6], vec![]]));
        assert_eq!(default(&[2, 4, 6], 3, 1), Some([vec![4], vec![6, 2], vec![]]));
        assert_eq!(default(&[2, 4, 9], 3, 1), Some([vec![9], vec![2, 4], vec![]]));
        assert_eq!(default(&[5], 1, 2), Some([vec![5], vec![5], vec![]]));
        assert_eq!(default(&[2, 4, 6], 2, 0), Some([vec![6], vec![2], vec![4]]));
        assert_eq!(default(&[2, 6], 1, 0), Some([vec![6], vec![6], vec![2]]));
    }

    #[test]
    fn threads_spin_only_with_a_core_each() {
        let spins = |wanted, usable| {
            let available = AvailableCores { allowed: vec![0, 1, 2], usable, current: 0, log_core: None };
            let layout = CpuLayout::plan(&wanted, &available, ServerId(0)).unwrap();
            [layout.commit_spin, layout.request_spin].map(|spin| spin.as_micros())
        };
        let usual = || cores(None, &[], None);
        assert_eq!(spins(usual(), 3), [500, 200]);
        assert_eq!(spins(usual(), 2), [0, 0]);
        assert_eq!(spins(cores(Some(3), &[], None), 3), [0, 0]);
        assert_eq!(spins(CoreConfig { pin: false, ..usual() }, 3), [0, 0]);
        let [commit_spin, request_spin] = [7, 8].map(Duration::from_micros).map(Some);
        assert_eq!(spins(CoreConfig { commit_spin, request_spin, ..usual() }, 2), [7, 8]);
    }

    #[test]
    fn settings_override_the_default() {
        let on_four = |wanted| plan(wanted, &[0, 1, 2, 3], 4, 0);
        let many = on_four(cores(Some(3), &[0, 1], None));
        assert_eq!(many, Some([vec![2], vec![0, 1, 0], vec![3]]));
        let one = on_four(cores(Some(1), &[], Some(3)));
        assert_eq!(one, Some([vec![3], vec![0], vec![1, 2]]));
        let unpinned = CoreConfig { pin: false, ..cores(Some(1), &[], None) };
        assert_eq!(on_four(unpinned), Some([vec![], vec![], vec![]]));
        assert_eq!(on_four(cores(None, &[4], None)), None);
        assert_eq!(on_four(cores(None, &[], Some(4))), None);
    }
}
