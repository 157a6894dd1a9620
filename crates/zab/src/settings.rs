//! How one member of an ensemble is set up.

use std::ops::RangeInclusive;

use proto::ServerId;
use proto::membership::Membership;
use proto::time::Millis;
use state::tree::TreeOptions;

#[derive(Clone, Debug)]
pub struct Settings {
    pub id: ServerId,
    /// Includes this server.
    pub members: Membership,
    /// What the `.next` file holds.
    pub next_members: Option<Membership>,
    /// `initLimit` ticks.
    pub init_limit: Millis,
    /// `syncLimit` ticks.
    pub sync_limit: Millis,
    /// How long a leader, or a leader's quorum, may be silent. At most `sync_limit`. Without it,
    /// followers give a leader up once a quorum of them has missed its heartbeats.
    pub leader_timeout: Option<Millis>,
    pub standalone_enabled: bool,
    pub multi_address_enabled: bool,
    pub observer_master_port: Option<u16>,
    pub read_only_enabled: bool,
    pub leader_serves: bool,
    /// Txns kept for a DIFF however large they are (`commitLogCount`).
    pub recent_txns: usize,
    pub log_budget: LogBudget,
    /// See [`super::LOG_DIFF_BYTES`].
    pub log_diff_bytes: RangeInclusive<u64>,
    /// Where each epoch's counter starts. Only tests of its running out set it above 0.
    pub initial_counter: u32,
    /// Random. It becomes the id of a history that this member begins.
    pub seed: u64,
}

impl Settings {
    /// After so long, a member gives up a silent leader or quorum, whatever the others think.
    pub(crate) fn silence_max(&self) -> Millis {
        self.leader_timeout.unwrap_or(self.sync_limit)
    }
}

/// How much of the log a member keeps in memory for its learners. The default is the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogBudget {
    /// Kept at all times.
    pub diff_bytes: u64,
    /// Kept for a connected learner, or for `commitLogCount`. Must exceed what may be uncommitted.
    pub lag_bytes: u64,
}

/// The settings that Zab shares with the rest of the server.
#[derive(Clone, Copy, Debug)]
pub struct ServerSettings {
    pub tick: Millis,
    pub reconfig_enabled: bool,
    pub field_limit: usize,
    pub field_limit_of_3_4: usize,
    pub tree_options: TreeOptions,
}
