//! The shape and settings of a simulated ensemble.

use std::ops::Range;
use std::sync::Arc;

use proto::membership::Membership;
use proto::time::Millis;
use replica::{self, LocalSessions, Reaper};
use shard::ShardConfig;
use state::acl::AclPolicy;
use state::prep::PrepConfig;
use state::session::PasswordSettings;

use crate::ids::{ServerIndex, id_of};

pub const TICK: Millis = Millis(250);
pub const SYNC_LIMIT: Millis = Millis(4 * TICK.0);
pub const SESSION_TIMEOUT: Millis = Millis(16 * TICK.0);
/// As usual in life, longer than a session's timeout.
pub const LONG_SYNC_LIMIT: Millis = Millis(28 * TICK.0);
pub const QUORUM_PORT: u16 = 2888;
pub const ELECTION_PORT: u16 = 3888;
pub const OBSERVER_MASTER_PORT: u16 = 2191;

pub const SHARDS: usize = 2;
const TXN_LIMIT: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Layout {
    /// 0 for a standalone server.
    pub voters: usize,
    pub observers: usize,
    /// Servers that run, and wait for a reconfig to take them in.
    pub spares: usize,
    /// `group` and `weight` lines.
    pub hierarchy: &'static str,
    pub has_reconfig: bool,
    pub has_observer_masters: bool,
    pub has_read_only_mode: bool,
    pub has_linearizable_reads: bool,
    pub leader_serves: bool,
    pub local_sessions: LocalSessions,
    pub sync_limit: Millis,
    pub leader_timeout: Option<Millis>,
    pub initial_counter: u32,
    pub snap_count: u64,
    /// How many txns a restarted server can send as a DIFF.
    pub recent_txns: usize,
    /// Whether it also reads its log files for one.
    pub has_log_diffs: bool,
    pub log_dir: &'static str,
    /// Closes of more ephemerals, and multis of more parts, have slices.
    pub slice_len: usize,
    /// Whether some packets and disk operations take a hundred times as long.
    pub has_jitter: bool,
    /// A bit for each server on whose links both ends take the other for ZooKeeper.
    pub disguised: u32,
}

impl Layout {
    pub fn of(voters: usize) -> Self {
        Self {
            voters,
            observers: 0,
            spares: 0,
            hierarchy: "",
            has_reconfig: false,
            has_observer_masters: false,
            has_read_only_mode: false,
            has_linearizable_reads: false,
            leader_serves: true,
            local_sessions: LocalSessions::Off,
            sync_limit: SYNC_LIMIT,
            leader_timeout: None,
            has_log_diffs: false,
            log_dir: "/d",
            slice_len: replica::SLICE_LEN,
            initial_counter: 0,
            snap_count: 1000,
            recent_txns: 500,
            has_jitter: false,
            disguised: 0,
        }
    }

    pub fn random(random: &mut fastrand::Rng) -> Self {
        let voters = [0, 1, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 5, 5, 5, 5][random.usize(..16)];
        let mut layout = Self {
            snap_count: [10, 40, 1000][random.usize(..3)],
            recent_txns: [0, 5, 500, 500][random.usize(..4)],
            has_jitter: random.bool(),
            has_log_diffs: random.bool(),
            log_dir: if random.bool() { "/d" } else { "/l" },
            slice_len: [1, replica::SLICE_LEN][random.usize(..2)],
            ..Self::of(voters)
        };
        if voters == 0 {
            return layout;
        }
        let mut one_in = |odds| random.u8(..odds) == 0;
        layout.observers = usize::from(one_in(3)) + usize::from(one_in(12));
        layout.has_observer_masters = layout.observers > 0 && one_in(2);
        layout.has_read_only_mode = one_in(8);
        layout.leader_serves = voters == 1 || !one_in(16);
        if voters == 5 && one_in(3) {
            layout.hierarchy = "group.1=1:2:3\ngroup.2=4\ngroup.3=5\nweight.1=2\nweight.3=0\n";
        } else if one_in(3) {
            layout.has_reconfig = true;
            layout.spares = usize::from(voters < 5);
        }
        if one_in(6) {
            layout.local_sessions = if one_in(3) { LocalSessions::On } else { LocalSessions::Upgrading };
        }
        if one_in(4) {
            layout.leader_timeout = Some(Millis(SYNC_LIMIT.0 / 2));
        } else if one_in(3) {
            layout.sync_limit = LONG_SYNC_LIMIT;
        }
        if one_in(8) {
            layout.initial_counter = u32::MAX - random.u32(20..60);
        }
        if random.u8(..4) == 0 {
            layout.disguised = random.u32(1..1 << layout.nodes().len());
        }
        layout.has_linearizable_reads = random.u8(..4) == 0;
        layout
    }

    pub fn nodes(&self) -> Range<ServerIndex> {
        0..(self.voters + self.observers + self.spares).max(1)
    }

    /// The first membership. It is empty for a standalone server.
    pub fn members(&self) -> Membership {
        let line = |node| member_line(node, QUORUM_PORT, node < self.voters) + "\n";
        let lines: String = (0..self.voters + self.observers).map(line).collect();
        Membership::parse(&(lines + self.hierarchy)).unwrap()
    }

    pub fn storage(&self, seed: u64) -> storage::Settings {
        storage::Settings {
            ensemble: self.voters > 0,
            pre_alloc_bytes: 4096,
            snap_count: self.snap_count,
            initial_counter: self.initial_counter,
            recent_txns: self.recent_txns,
            seed,
            ..storage::Settings::new("/d", self.log_dir)
        }
    }

    pub fn replica(
        &self,
        node: ServerIndex,
        members: &Membership,
        next: &Option<Membership>,
        seed: u64,
    ) -> replica::Settings {
        let ensemble = (self.voters > 0).then(|| zab::Settings {
            id: id_of(node),
            members: members.clone(),
            next_members: next.clone(),
            init_limit: Millis(10 * TICK.0),
            sync_limit: self.sync_limit,
            leader_timeout: self.leader_timeout,
            standalone_enabled: false,
            multi_address_enabled: false,
            observer_master_port: self.has_observer_masters.then_some(OBSERVER_MASTER_PORT),
            read_only_enabled: self.has_read_only_mode,
            leader_serves: self.leader_serves,
            recent_txns: self.recent_txns,
            log_budget: zab::LogBudget::default(),
            log_diff_bytes: if self.has_log_diffs { zab::LOG_DIFF_BYTES } else { 0..=0 },
            initial_counter: self.initial_counter,
            seed,
        });
        replica::Settings {
            tick: TICK,
            shards: SHARDS,
            txn_limit_of_3_4: 1 << 20,
            prep: PrepConfig {
                policy: Arc::new(acl_policy()),
                enforce_quota: false,
                reconfig_enabled: self.has_reconfig,
                list_closed_ephemerals: true,
                txn_limit: TXN_LIMIT,
            },
            digest_enabled: true,
            passwords: PasswordSettings { configured: None, new_secret: [seed as u8; _] },
            slice_len: self.slice_len,
            quick_quota_count: 100,
            is_audited: false,
            local_sessions: self.local_sessions,
            reaper: Reaper { interval: Millis(1000), per_minute: 10_000, never_used_after_ms: None },
            ensemble,
        }
    }
}

/// A server's host is named for its id.
pub fn member_line(node: ServerIndex, quorum_port: u16, votes: bool) -> String {
    let role = if votes { "participant" } else { "observer" };
    format!("server.{0}=s{0}:{quorum_port}:{ELECTION_PORT}:{role};2181", id_of(node))
}

fn acl_policy() -> AclPolicy {
    AclPolicy { skip_acl: true, ..AclPolicy::default() }
}

pub fn shard_config(layout: &Layout) -> ShardConfig {
    let settings = shard::Settings {
        min_session_timeout_ms: SESSION_TIMEOUT.0 as i32,
        txn_limit: TXN_LIMIT,
        activity_interval: TICK,
        linearizable_listeners: 0..usize::from(layout.has_linearizable_reads),
        ..shard::Settings::default()
    };
    ShardConfig { settings, policy: acl_policy(), ..ShardConfig::default() }
}
