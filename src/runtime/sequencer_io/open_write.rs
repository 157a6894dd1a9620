//! Which stage holds this server's oldest unfinished write. The times of stages show only finished ones.

use std::time::Duration;

use replica::Replica;
use replica::status::RequestPlace;
use serde::{Deserialize, Serialize};

use super::stage_metrics::StageMetrics;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WriteStage {
    /// Its connection is suspended until there is a leader.
    Election,
    Queue,
    /// Sent to the leader, which has not proposed it.
    Forward,
    Log,
    Quorum,
    Apply,
}

#[derive(Clone, Copy, Debug)]
pub struct OpenWrite {
    pub stage: WriteStage,
    pub age: Duration,
}

pub(super) fn oldest(replica: &Replica, metrics: &StageMetrics) -> Option<OpenWrite> {
    let proposed = metrics.oldest_uncommitted().map(|(zxid, age)| {
        let stage = if replica.awaits_own_log(zxid) { WriteStage::Log } else { WriteStage::Quorum };
        OpenWrite { stage, age }
    });
    let requested = replica.oldest_request().map(|(place, age)| {
        let stage = match place {
            RequestPlace::Suspended => WriteStage::Election,
            RequestPlace::Queued => WriteStage::Queue,
            RequestPlace::Forwarded => WriteStage::Forward,
            RequestPlace::Proposed => proposed.map_or(WriteStage::Apply, |proposed| proposed.stage),
            RequestPlace::Confirming => proposed.map_or(WriteStage::Quorum, |proposed| proposed.stage),
        };
        OpenWrite { stage, age: Duration::from_millis(age.0) }
    });
    requested.into_iter().chain(proposed).max_by_key(|write| write.age)
}
