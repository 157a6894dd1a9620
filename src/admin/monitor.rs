//! Gathers what the shards, the sequencer and the system know. Each call blocks only its caller.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex, OnceLock};
use std::{env, fs, io};

use measure::Summary;
use proto::membership::Address;
use proto::time::{Millis, Moment};
use proto::{ServerId, SessionId};
use replica::status::{Mode, ReplicaCounters, Status};
use shard::stats::{Stats, WatchCounts, WatchKind};
use state::acl::AclPolicy;
use state::tree::TreeView;
use tokio::sync::Semaphore;

use super::absences::Absences;
use super::answers::{AnswerSender, Listings};
use super::baselines::QuantileBaselines;
use super::java;
use super::peer_reports::PeerReports;
use super::reload::{LiveSettings, ReloadReport};
use super::snapshot_limiter::SnapshotLimiter;
use super::traffic::Census;
use crate::config::{HttpSettings, TlsConfig};
use crate::host::clock;
use crate::logging::audit;
use crate::logging::audit::AuditLog;
use crate::runtime::client_io::Inspector;
use crate::runtime::sequencer_io;

/// ZooKeeper's initial mask.
const TRACE_MASK: i64 = 306;
/// Watches are grouped by path in passes of about this many, up to `MAX_PASSES`.
const WATCHES_PER_PASS: usize = 1 << 16;
const MAX_PASSES: usize = 16;
/// Of `tail` and `backup --follow` together. Each takes a thread.
pub(super) const MAX_TXN_STREAMS: usize = 32;

/// What the words and commands need of the configuration.
#[derive(Clone, Debug)]
pub struct Settings {
    pub live: Arc<Mutex<LiveSettings>>,
    /// A reconfig may move these two.
    pub client_address: Arc<Mutex<Option<Address>>>,
    pub secure_address: Arc<Mutex<Option<Address>>>,
    /// `None` if it is off, or could not be bound.
    pub admin_port: Option<AdminPort>,
    /// Random, and new at each start.
    pub process: u64,
    /// Whether a client can do nothing before it has authenticated.
    pub requires_login: bool,
    pub listen_backlog: i32,
    pub data_dir: PathBuf,
    pub log_dir: PathBuf,
    pub snapshot_format: storage::SnapshotFormat,
    pub tick_ms: u64,

    pub sessionless_timeout: Millis,
    pub local_sessions: bool,
    pub reconfig_enabled: bool,
    pub enforce_quota: bool,
    pub id: ServerId,
    /// `None` on a standalone server.
    pub ensemble: Option<EnsembleLimits>,
    pub http: HttpSettings,
    /// The Prometheus provider changes the format of `mntr`, as in ZooKeeper.
    pub has_prometheus_provider: bool,
    pub policy: AclPolicy,
    pub tls: TlsConfig,
    /// The keys of zoo.cfg, and the system properties, with their secrets redacted.
    pub file_keys: BTreeMap<String, String>,
    pub properties: BTreeMap<String, String>,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct AdminPort {
    /// As `host:port`. The host may be a wildcard.
    pub address: String,
    pub needs_tls: bool,
    pub command_url: String,
}

/// In ticks.
#[derive(Clone, Copy, Debug)]
pub struct EnsembleLimits {
    pub init_limit: u64,
    pub sync_limit: u64,
}

impl Settings {
    pub(super) fn live(&self) -> LiveSettings {
        self.live.lock().expect("a panic ends the process").clone()
    }

    pub(super) fn client_address(&self) -> Option<Address> {
        self.client_address.lock().expect("a panic ends the process").clone()
    }

    /// -1 without a listener.
    pub(super) fn client_port(&self) -> i32 {
        self.client_address().map_or(-1, |address| address.port.into())
    }

    pub(super) fn secure_port(&self) -> Option<u16> {
        self.secure_address.lock().expect("a panic ends the process").as_ref().map(|address| address.port)
    }
}

/// Gives the doctor's current advice, for the status page.
type AdviceSource = Box<dyn Fn() -> serde_json::Value + Send + Sync>;

pub type Reload = Arc<dyn Fn() -> anyhow::Result<ReloadReport> + Send + Sync>;

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct DiskSpace {
    pub free: u64,
    pub size: u64,
}

/// A `version-2` directory, and the size of its files.
pub(super) struct DirectoryUsage {
    pub path: PathBuf,
    pub bytes: u64,
}

impl DirectoryUsage {
    fn of(parent: &Path) -> Self {
        let dir = parent.join("version-2");
        let bytes = directory_size(&dir);
        Self { path: std::path::absolute(&dir).unwrap_or(dir), bytes }
    }
}

pub struct Monitor {
    pub(super) settings: Settings,
    pub(super) shards: Inspector,
    pub(super) sequencer: sequencer_io::Handle,
    /// Stored for `gtmk` and `stmk`, and without any other effect.
    pub(super) trace_mask: AtomicI64,
    pub(super) started: Moment,
    /// Where the admin port listens, and whether with TLS.
    pub(super) page: OnceLock<(SocketAddr, bool)>,
    pub(super) absences: Absences,
    pub(super) peer_reports: PeerReports,
    pub(super) snapshots: SnapshotLimiter,
    pub(super) audit: Option<AuditLog>,
    pub(super) advice: AdviceSource,
    pub(super) reload: Reload,
    pub(super) counters_at_reset: Mutex<ReplicaCounters>,
    pub(super) baselines: Mutex<QuantileBaselines>,
    pub(super) census: Census,
    pub(super) listings: Arc<Listings>,
    pub(super) sender: AnswerSender,
    pub(super) txn_streams: Arc<Semaphore>,
}

/// The state of a server that is serving.
pub(super) struct Overview {
    pub mode: Mode,
    pub status: Status,
    pub view: TreeView,
    pub stats: Stats,
}

impl Monitor {
    pub fn new(
        settings: Settings,
        shards: Inspector,
        sequencer: sequencer_io::Handle,
        audit: Option<AuditLog>,
        advice: AdviceSource,
        reload: Reload,
    ) -> io::Result<Self> {
        Ok(Self {
            census: Census::start(shards.clone(), settings.policy.clone())?,
            listings: Listings::new(settings.data_dir.clone()),
            sender: AnswerSender::start()?,
            txn_streams: Semaphore::new(MAX_TXN_STREAMS).into(),
            settings,
            shards,
            sequencer,
            trace_mask: TRACE_MASK.into(),
            started: clock::now(),
            page: OnceLock::new(),
            absences: Absences::default(),
            peer_reports: PeerReports::default(),
            snapshots: SnapshotLimiter::default(),
            audit,
            advice,
            reload,
            counters_at_reset: Mutex::default(),
            baselines: Mutex::default(),
        })
    }

    pub(super) fn reset_stats(&self) {
        self.shards.reset_counters();
        self.sequencer.reset_timings();
        let counters = self.sequencer.status().unwrap_or_default().counters;
        *self.counters_at_reset.lock().expect("a panic ends the process") = counters;
        *self.baselines.lock().expect("a panic ends the process") = QuantileBaselines::default();
    }

    /// By the key that names the directory. A file system that states no size is left out.
    pub(super) fn disk_space(&self) -> impl Iterator<Item = (&'static str, DiskSpace)> {
        let directories = [("dataDir", &self.settings.data_dir), ("dataLogDir", &self.settings.log_dir)];
        directories.into_iter().filter_map(|(key, dir)| {
            let found = rustix::fs::statvfs(dir.join("version-2")).ok().filter(|found| found.f_blocks > 0)?;
            let [free, size] =
                [found.f_bavail, found.f_blocks].map(|blocks| blocks.saturating_mul(found.f_frsize));
            Some((key, DiskSpace { free, size }))
        })
    }

    /// `None` while not serving.
    pub(super) fn overview(&self) -> Option<Overview> {
        let status = self.sequencer.status()?;
        Some(Overview { mode: status.mode?, status, view: self.shards.view()?, stats: self.shards.stats() })
    }

    pub(super) fn snapshot_dir(&self) -> DirectoryUsage {
        DirectoryUsage::of(&self.settings.data_dir)
    }

    pub(super) fn log_dir(&self) -> DirectoryUsage {
        DirectoryUsage::of(&self.settings.log_dir)
    }

    /// Lists all watches except child watches, once for each session and path, grouped by session.
    pub(super) fn data_watches(&self) -> impl Iterator<Item = (SessionId, String)> {
        let watches = self.shards.watches();
        let watches = watches.filter(|watch| watch.kind != WatchKind::Child);
        let mut pairs = watches.map(|watch| (watch.session, watch.path)).peekable();
        std::iter::from_fn(move || {
            let pair = pairs.next()?;
            while pairs.next_if_eq(&pair).is_some() {}
            Some(pair)
        })
    }

    /// Shards list watches by connection. To group them by path without copying them all, this makes
    /// several passes and keeps a share of the paths in each.
    pub(super) fn data_watches_by_path(
        &self,
        counts: WatchCounts,
    ) -> impl Iterator<Item = (String, Vec<SessionId>)> {
        let passes = (counts.data / WATCHES_PER_PASS + 1).min(MAX_PASSES);
        let hasher = RandomState::new();
        (0..passes).flat_map(move |pass| {
            let mut sessions: HashMap<String, Vec<SessionId>> = HashMap::new();
            for (session, path) in self.data_watches() {
                if hasher.hash_one(&path) as usize % passes == pass {
                    sessions.entry(path).or_default().push(session);
                }
            }
            sessions
        })
    }

    /// A path that is watched on several shards counts once.
    pub(super) fn watched_path_count(&self) -> usize {
        let stats = self.shards.stats_by_shard();
        let counts = stats.iter().map(|shard| shard.watches.paths);
        if counts.clone().filter(|&count| count > 0).count() <= 1 {
            return counts.sum();
        }
        let hasher = RandomState::new();
        let hashes = self.data_watches().map(|(_, path)| hasher.hash_one(path));
        hashes.collect::<HashSet<u64>>().len()
    }
}

impl Overview {
    pub fn mode_name(&self) -> &'static str {
        match self.mode {
            Mode::Standalone => "standalone",
            Mode::Leader => "leader",
            Mode::Follower => "follower",
            Mode::Observer => "observer",
            Mode::ReadOnly => "read-only",
        }
    }

    /// Last, smallest and largest; -1 before the first. `None` except on a leader.
    pub fn proposal_sizes(&self) -> Option<[i64; 3]> {
        let leading = self.status.leading.as_ref();
        let sizes = leading.filter(|_| self.mode == Mode::Leader)?.proposal_bytes;
        Some(last_min_max(sizes))
    }

    /// The sessions that own ephemeral nodes.
    pub fn ephemeral_owners(&self) -> Vec<SessionId> {
        let owners = self.view.ephemerals().map(|(session, _)| session);
        let mut owners = Vec::from_iter(owners.collect::<HashSet<_>>());
        owners.sort_unstable();
        owners
    }
}

/// Groups items by their deadline, in wall-clock milliseconds.
pub(super) fn by_deadline<T>(items: impl IntoIterator<Item = (Moment, T)>) -> BTreeMap<i64, Vec<T>> {
    let offset = wall_offset_ms();
    let mut groups: BTreeMap<i64, Vec<T>> = BTreeMap::new();
    for (at, item) in items {
        groups.entry(at.0 as i64 + offset).or_default().push(item);
    }
    groups
}

/// As ZooKeeper shows sizes, with -1 before the first.
pub(super) fn last_min_max(sizes: Summary) -> [i64; 3] {
    [sizes.last, sizes.min, sizes.max].map(|bytes| if sizes.count == 0 { -1 } else { bytes as i64 })
}

/// What to add to the monotonic clock to get the time of day.
pub(super) fn wall_offset_ms() -> i64 {
    clock::wall_ms() - clock::now().0 as i64
}

/// ZooKeeper's keys, in ZooKeeper's order. The keys that describe a JVM have no value.
pub(super) fn environment() -> [(&'static str, Option<String>); 18] {
    let system = rustix::system::uname();
    let text = |field: &std::ffi::CStr| Some(field.to_string_lossy().into_owned());
    let directory = env::current_dir().ok();
    [
        ("zookeeper.version", Some(java::version())),
        ("host.name", text(system.nodename())),
        ("java.version", None),
        ("java.vendor", None),
        ("java.home", None),
        ("java.class.path", None),
        ("java.library.path", None),
        ("java.io.tmpdir", None),
        ("java.compiler", None),
        ("os.name", text(system.sysname())),
        ("os.arch", text(system.machine())),
        ("os.version", text(system.release())),
        ("user.name", Some(audit::user_name())),
        ("user.home", env::var("HOME").ok()),
        ("user.dir", directory.map(|dir| dir.display().to_string())),
        ("os.memory.free", None),
        ("os.memory.max", None),
        ("os.memory.total", None),
    ]
}

/// Files may come and go meanwhile; those that cannot be read count as empty.
fn directory_size(dir: &Path) -> u64 {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => directory_size(&entry.path()),
        Ok(metadata) => metadata.len(),
        Err(_) => 0,
    };
    entries.map(size).sum()
}
