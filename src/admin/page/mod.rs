//! The status page: its files, and the figures that it polls. The page gets paths, but never znode
//! data.

use measure::Distribution;
use proto::ServerId;
use proto::membership::{Member, Membership};
use replica::status::Status;
use serde_json::{Value, json};

use super::alarms;
use super::metrics::readings::Readings;
use super::monitor::{Monitor, environment};
use super::traffic::Traffic;
use crate::host::clock;
use crate::runtime::client_io::ShardReading;

const BUSIEST: usize = 8;
/// Bucket bounds. The page computes percentiles from how each bucket's count grows between polls.
const LATENCY_BOUNDS_MS: [u64; 24] = [
    0, 1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000, 2000, 5000, 10_000,
    60_000,
];

/// The content type and the body for `path`. Fields that the caller may not list are null.
pub(super) fn content(
    monitor: &Monitor,
    path: &str,
    may_list: impl Fn() -> bool,
) -> Option<(&'static str, String)> {
    Some(match path {
        "/" => ("text/html; charset=utf-8", include_str!("index.html").into()),
        "/status/page.css" => ("text/css; charset=utf-8", include_str!("page.css").into()),
        "/status/page.js" => ("text/javascript; charset=utf-8", include_str!("page.js").into()),
        "/status/plot.js" => ("text/javascript; charset=utf-8", include_str!("plot.js").into()),
        "/status/icon.svg" => ("image/svg+xml", include_str!("icon.svg").into()),
        "/status/figures" => ("application/json", figures(monitor, may_list()).to_string()),
        "/status/advice" => ("application/json", json!(may_list().then(|| (monitor.advice)())).to_string()),
        _ => return None,
    })
}

fn figures(monitor: &Monitor, may_list: bool) -> Value {
    let readings = Readings::take(monitor);
    let now = clock::now();
    let Readings { status, stats, timings, overview, .. } = &readings;
    let id = monitor.settings.id;
    let traffic = Traffic::take(&monitor.census);
    let clients = traffic.clients.iter().take(BUSIEST).map(
        |client| json!({ "name": client.address, "note": client.session, "rate": client.figures.requests }),
    );
    let subtrees = traffic.subtrees.iter().take(2 * BUSIEST);
    let subtrees = subtrees.map(|row| json!({ "name": row.path, "rate": row.figures.requests }));
    let shards = readings.shards.iter().enumerate().map(|(index, ShardReading { stats, cpu, .. })| {
        json!({ "name": format!("shard {index}"), "cpu": cpu.as_secs_f64(), "connections": stats.connections })
    });
    let sequencer = json!({ "name": "sequencer", "cpu": timings.cpu.as_secs_f64() });
    let stage = |(name, times): (&str, &Distribution)| json!({ "name": name, "count": times.summary.count, "sum": times.summary.sum });
    let alarms = alarms::current(monitor, status, timings);
    let role = overview.as_ref().map_or("not serving", |overview| overview.mode_name());
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "host": environment().into_iter().find(|(key, _)| *key == "host.name").and_then(|(_, name)| name),
        "id": monitor.settings.ensemble.map(|_| id.to_string()),
        "role": role,
        "uptime": (now - monitor.started).0,
        "zxid": status.zxid.to_string(),
        "znodes": overview.as_ref().map(|overview| overview.view.node_count()),
        "dataBytes": overview.as_ref().map(|overview| overview.view.approximate_data_size()),
        "sessions": status.global_sessions + status.local_sessions,
        "connections": stats.connections,
        "watches": stats.watches.data + stats.watches.child,
        "outstanding": stats.outstanding,
        "latencyBounds": LATENCY_BOUNDS_MS,
        "reads": latency(&readings.read_ms),
        "writes": latency(&readings.write_ms),
        "batches": { "count": timings.txns_per_write.summary.count, "sum": timings.txns_per_write.summary.sum },
        "stages": readings.stages().map(stage),
        "threads": Value::from_iter([sequencer].into_iter().chain(shards)),
        "members": members(status, id, role),
        "clients": may_list.then(|| Value::from_iter(clients)),
        "subtrees": may_list.then(|| Value::from_iter(subtrees)),
        "alarms": Value::from_iter(alarms.iter().map(|alarm| json!({ "topic": alarm.topic, "text": alarm.text }))),
    })
}

fn latency(times: &Distribution) -> Value {
    let up_to = LATENCY_BOUNDS_MS.map(|bound| times.count_up_to(bound));
    json!({ "count": times.summary.count, "sum": times.summary.sum, "upTo": up_to })
}

/// Only the leader knows the state of other members, and it does not know observers that sync from a
/// follower.
fn members(status: &Status, own: ServerId, own_role: &str) -> Value {
    let describe = |member: &Member| {
        let mut learners = status.leading.iter().flat_map(|leading| &leading.learners);
        let learner = learners.find(|learner| learner.id == member.id);
        let role = match learner {
            _ if member.id == own && status.refilling => "refilling",
            _ if member.id == own => own_role,
            _ if Some(member.id) == status.leader => "leader",
            Some(learner) if !learner.is_synced => "syncing",
            Some(learner) if !learner.is_observer => "follower",
            _ if !member.is_voter() => "observer",
            _ if status.leading.is_some() => "absent",
            _ => "voter",
        };
        json!({
            "id": member.id.to_string(),
            "address": member.addresses[0].quorum.to_string(),
            "role": role,
            "lag": learner.map(|learner| learner.lag),
            "owingMs": learner.map(|learner| learner.owing_for.0),
        })
    };
    let membership = Membership::parse(&status.membership).ok();
    Value::from_iter(membership.iter().flat_map(Membership::members).map(describe))
}
