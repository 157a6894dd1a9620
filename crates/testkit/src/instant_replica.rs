//! A real standalone replica, whose log is durable as soon as it is written.

use std::sync::Arc;

use proto::release::WayBack;
use proto::time::{Millis, Moment, Time};
use proto::{Epoch, HistoryId, Zxid};
use replica::{Effects, LocalSessions, Reaper, Replica, Settings};
use state::messages::{Batch, Submission};
use state::prep::PrepConfig;
use state::session::PasswordSettings;
use state::tree::{Tree, TreeOptions};
use zab::storage_commands::{Command, Completion, Recovered};

/// Its clock stands still and it hears no activity reports, so no session expires.
pub struct InstantReplica(Replica);

impl InstantReplica {
    pub fn new(shards: usize) -> Self {
        let settings = Settings {
            tick: Millis(2000),
            shards,
            txn_limit_of_3_4: 1 << 20,
            prep: PrepConfig {
                policy: Arc::default(),
                enforce_quota: false,
                reconfig_enabled: false,
                list_closed_ephemerals: true,
                txn_limit: 2 << 20,
            },
            digest_enabled: true,
            passwords: PasswordSettings { configured: None, new_secret: [7; _] },
            slice_len: replica::SLICE_LEN,
            quick_quota_count: replica::QUICK_QUOTA_COUNT,
            is_audited: false,
            local_sessions: LocalSessions::Off,
            reaper: Reaper { interval: Millis(60_000), per_minute: 0, never_used_after_ms: None },
            ensemble: None,
        };
        let recovered = Recovered {
            tree: Tree::new(TreeOptions::default()),
            recent: Vec::new(),
            before_recent: Zxid::ZERO,
            oldest_state: Zxid::ZERO,
            committed: Zxid::ZERO,
            committed_view: None,
            history: HistoryId::default(),
            accepted_epoch: Epoch(0),
            current_epoch: Epoch(0),
            is_new: true,
            loss: None,
            digest_mismatches: 0,
            passwords: None,
            way_back: WayBack::Unneeded,
        };
        Self(Replica::new(settings, recovered, Time { now: Moment::ZERO, wall_ms: 1 }))
    }

    /// Returns all that is published once these have been carried out together.
    pub fn commit(&mut self, submissions: impl IntoIterator<Item = Submission>) -> Vec<Batch> {
        let is_report = |submission: &Submission| matches!(submission, Submission::Activity { .. });
        submissions.into_iter().filter(|it| !is_report(it)).for_each(|submission| self.0.submit(submission));
        let mut effects = Effects::default();
        loop {
            self.0.poll(&mut effects);
            if effects.storage.is_empty() && !self.0.has_work() {
                return effects.batches;
            }
            for command in effects.storage.drain(..) {
                match command {
                    Command::Append { zxid, .. } => self.0.on_stored(Completion::Logged(zxid)),
                    Command::SavePasswords(_) => self.0.on_stored(Completion::PasswordsSaved),
                    _ => {}
                }
            }
        }
    }
}
