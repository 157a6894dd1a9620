//! What a member tells the others of itself. It travels as JSON, so a later release can add fields.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::{io, thread};

use proto::election::{REPORT_BYTES_MAX, ReportDetail};
use proto::time::Millis;
use replica::status::{LearnerStatus, Mode, Status};
use serde::{Deserialize, Serialize};

use crate::admin::absences::{Absence, is_silent};
use crate::admin::alarms;
use crate::admin::monitor::Monitor;
use crate::admin::traffic::Traffic;
use crate::host::clock;
use crate::runtime::sequencer_io::WriteStage;

/// These keep a report without listings within `REPORT_BYTES_MAX`.
const ALARMS_MAX: usize = 16;
const ALARM_CHARS_MAX: usize = 600;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Standalone,
    Leader,
    Follower,
    Observer,
    ReadOnly,
    Looking,
    Syncing,
    Refilling,
    // The rest are said only of another member.
    Silent,
    Down,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Report {
    pub role: Role,
    pub epoch: u32,
    pub leader: Option<i64>,
    pub facts: Facts,
    /// Where its admin port listens, and whether with TLS.
    pub page: Option<(SocketAddr, bool)>,
    pub links: Vec<PingedLink>,
    pub absences: BTreeMap<i64, Absence>,
    /// With its age in µs.
    pub open_write: Option<(WriteStage, u64)>,
    /// Topics and texts.
    pub alarms: Vec<(String, String)>,
    pub traffic: Traffic,
    pub has_listings: bool,
}

/// What only a member itself knows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub host: String,
    pub version: String,
    pub uptime_ms: u64,
    pub zxid: String,
    pub connections: u64,
    pub watches: u64,
    pub outstanding: u64,
}

/// The leader or a learner of the member that reports.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct PingedLink {
    pub to: i64,
    pub role: Role,
    pub lag: Option<u64>,
    pub owing_ms: u64,
    pub silent_ms: u64,
    pub is_silent: bool,
}

impl Report {
    pub fn take(monitor: &Monitor, status: &Status, detail: ReportDetail) -> Self {
        let tick = Millis(monitor.settings.tick_ms);
        monitor.absences.observe(status, tick);
        let has_listings = detail == ReportDetail::Listings;
        let open_write = monitor.sequencer.oldest_open_write();
        let alarms = alarms::current(monitor, status, &monitor.sequencer.timings().unwrap_or_default());
        let alarms = alarms.into_iter().take(ALARMS_MAX);
        let stats = monitor.shards.stats();
        Self {
            role: own_role(status),
            epoch: status.epoch.0,
            leader: status.leader.map(|id| id.0),
            facts: Facts {
                host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
                version: env!("CARGO_PKG_VERSION").into(),
                uptime_ms: (clock::now() - monitor.started).0,
                zxid: status.zxid.to_string(),
                connections: stats.connections as u64,
                watches: (stats.watches.data + stats.watches.child) as u64,
                outstanding: stats.outstanding as u64,
            },
            page: monitor.page.get().copied(),
            links: pinged_links(status, tick),
            absences: monitor.absences.latest(),
            open_write: open_write.map(|write| (write.stage, write.age.as_micros() as u64)),
            alarms: alarms
                .map(|alarm| (alarm.topic.into(), alarm.text.chars().take(ALARM_CHARS_MAX).collect()))
                .collect(),
            traffic: if has_listings {
                Traffic::take(&monitor.census)
            } else {
                Traffic::take_unlisted(&monitor.census)
            },
            has_listings,
        }
    }

    pub fn link_to(&self, id: i64) -> Option<&PingedLink> {
        self.links.iter().find(|link| link.to == id)
    }
}

/// The thread sleeps until another member asks. Those that ask together get the same report.
pub fn answer_members(monitor: Arc<Monitor>) -> io::Result<()> {
    if monitor.settings.ensemble.is_none() {
        return Ok(());
    }
    let answer = move || {
        let asks = &monitor.sequencer.reports.asks;
        while let Ok(first) = asks.recv() {
            let askers = BTreeMap::from_iter([first].into_iter().chain(asks.try_iter()));
            let Some(status) = monitor.sequencer.status() else { return };
            let detail = askers.values().copied().fold(ReportDetail::Counts, ReportDetail::max);
            let encode = |detail| {
                serde_json::to_vec(&Report::take(&monitor, &status, detail)).expect("a report is plain data")
            };
            let fitting = Some(encode(detail)).filter(|report| report.len() <= REPORT_BYTES_MAX);
            let report = fitting.unwrap_or_else(|| encode(ReportDetail::Counts));
            askers.into_keys().for_each(|link| monitor.sequencer.send_report(link, report.clone()));
        }
    };
    thread::Builder::new().name("reports".into()).spawn(answer).map(drop)
}

fn own_role(status: &Status) -> Role {
    match status.mode {
        _ if status.leading.is_some() => Role::Leader,
        _ if status.refilling => Role::Refilling,
        Some(Mode::Standalone) => Role::Standalone,
        Some(Mode::Leader) => Role::Leader,
        Some(Mode::Follower) => Role::Follower,
        Some(Mode::Observer) => Role::Observer,
        Some(Mode::ReadOnly) => Role::ReadOnly,
        None if status.leader.is_some() => Role::Syncing,
        None => Role::Looking,
    }
}

fn pinged_links(status: &Status, tick: Millis) -> Vec<PingedLink> {
    let link = |id, role, silent_for: Millis| PingedLink {
        is_silent: is_silent(status, id, silent_for, tick),
        to: id.0,
        role,
        silent_ms: silent_for.0,
        ..PingedLink::default()
    };
    let to_learner = |learner: &LearnerStatus| {
        let role = match learner.is_observer {
            _ if !learner.is_synced => Role::Syncing,
            true => Role::Observer,
            false => Role::Follower,
        };
        let (lag, owing_ms) = (Some(learner.lag), learner.owing_for.0);
        PingedLink { lag, owing_ms, ..link(learner.id, role, learner.silent_for) }
    };
    let learners = status.leading.iter().flat_map(|leading| &leading.learners).chain(&status.observers);
    let members = learners.filter(|learner| status.contacts.iter().any(|contact| contact.id == learner.id));
    let leader = status.leader.zip(status.leader_silent_for);
    members.map(to_learner).chain(leader.map(|(id, silent_for)| link(id, Role::Leader, silent_for))).collect()
}
