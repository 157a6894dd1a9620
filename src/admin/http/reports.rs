//! The commands that only report, with ZooKeeper's fields.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::UNIX_EPOCH;
use std::{fs, iter};

use proto::Zxid;
use proto::membership::{Address, Member, Membership, PeerAddress};
use proto::txn::DIGEST_VERSION;
use replica::status::{LearnerStatus, Mode};
use serde_json::{Map, Value, json};
use shard::stats::ConnectionInfo;
use state::tree::ZxidDigest;

use super::json::{Json, JsonFields, fields};
use super::reply::{CommandError, CommandResult};
use crate::admin::metrics::collect::{ZnodeNames, request_latency};
use crate::admin::metrics::mntr;
use crate::admin::metrics::mntr::MntrValue;
use crate::admin::monitor::{Monitor, Overview, last_min_max, wall_offset_ms};
use crate::admin::text::{abbreviation, one_line};
use crate::admin::{java, monitor};
use crate::host::clock;

pub(super) fn configuration<'a>(monitor: &'a Monitor, _: &Overview) -> CommandResult<'a> {
    let settings = &monitor.settings;
    let snapshots = monitor.snapshot_dir();
    let logs = monitor.log_dir();
    Ok(fields(json!({
        "client_port": settings.client_port(),
        "data_dir": snapshots.path.to_string_lossy(),
        "data_log_dir": logs.path.to_string_lossy(),
        "tick_time": settings.tick_ms,
        "max_client_cnxns": settings.live().max_connections_per_address,
        "min_session_timeout": settings.live().min_session_timeout_ms,
        "max_session_timeout": settings.live().max_session_timeout_ms,
        "server_id": settings.id.0,
        "client_port_listen_backlog": settings.listen_backlog,
    })))
}

pub(super) fn initial_configuration<'a>(monitor: &'a Monitor, _: &Overview) -> CommandResult<'a> {
    let line = |(key, value): (&String, &String)| one_line(&format!("{key}={value}")) + "\n";
    let text: String = monitor.settings.file_keys.iter().map(line).collect();
    Ok(fields(json!({ "initial_configuration": text })))
}

pub(super) fn environment(_: &Monitor) -> JsonFields<'_> {
    let field = |(key, value): (&str, Option<String>)| (key.into(), Json::of(value.unwrap_or("<NA>".into())));
    monitor::environment().map(field).into()
}

pub(super) fn system_properties(monitor: &Monitor) -> JsonFields<'_> {
    let mut properties = monitor.settings.properties.clone();
    properties
        .extend(monitor::environment().into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
    properties.retain(|key, _| key != "command" && key != "error");
    properties.into_iter().map(|(key, value)| (key, Json::of(value))).collect()
}

pub(super) fn monitor(monitor: &Monitor, names: ZnodeNames) -> JsonFields<'_> {
    let field = |(name, figure)| match figure {
        MntrValue::Text(text) => (name, Json::of(text)),
        MntrValue::Integer(number) => (name, Json::of(number)),
        MntrValue::Decimal(number) => (name, Json::of(java::rounded(number))),
    };
    mntr::figures(monitor, names).into_iter().map(field).collect()
}

pub(super) fn server_stats<'a>(monitor: &'a Monitor, overview: &Overview) -> CommandResult<'a> {
    let sizes = |[last, min, max]: [i64; 3]| json!({ "last_buffer_size": last, "min_buffer_size": min, "max_buffer_size": max });
    let stats = &overview.stats;
    let snapshots = monitor.snapshot_dir();
    let logs = monitor.log_dir();
    let latency = request_latency(&stats.counters);
    let responses = sizes(last_min_max(stats.counters.response_bytes));
    let mut report = fields(json!({
        "version": java::version(),
        "read_only": overview.mode == Mode::ReadOnly,
        "server_stats": {
            "packets_sent": stats.counters.packets_sent,
            "packets_received": stats.counters.packets_received,
            "fsync_threshold_exceed_count": monitor.sequencer.timings().unwrap_or_default().slow_flushes,
            "client_response_stats": responses,
            "provider_null": false,
            "data_dir_size": snapshots.bytes,
            "log_dir_size": logs.bytes,
            "last_processed_zxid": overview.status.zxid.0,
            "outstanding_requests": stats.outstanding,
            "server_state": overview.mode_name(),
            "avg_latency": java::rounded(latency.mean()),
            "max_latency": latency.max,
            "min_latency": latency.min,
            "num_alive_client_connections": stats.connections,
            "auth_failed_count": stats.counters.auth_failures,
            "non_mtlsremote_conn_count": stats.counters.plain_remote_connections,
            "non_mtlslocal_conn_count": stats.counters.plain_local_connections,
            "uptime": (clock::now() - monitor.started).0,
        },
        "client_response": responses,
        "node_count": overview.view.node_count(),
    }));
    report.extend(overview.proposal_sizes().map(|three| ("proposal_stats".into(), Json::of(sizes(three)))));
    Ok(report)
}

pub(super) fn stats<'a>(monitor: &'a Monitor, overview: &Overview) -> CommandResult<'a> {
    let mut report = server_stats(monitor, overview)?;
    report.extend(connection_lists(monitor, connection_in_brief));
    Ok(report)
}

pub(super) fn connections<'a>(monitor: &'a Monitor, _: &Overview) -> CommandResult<'a> {
    Ok(connection_lists(monitor, connection_in_full))
}

fn connection_lists(monitor: &Monitor, describe: fn(&ConnectionInfo) -> Value) -> JsonFields<'_> {
    // The plain listener is the first, open or not.
    let is_plain = |connection: &ConnectionInfo| connection.listener == 0;
    let (plain, secure) = monitor.shards.connections().into_iter().partition(is_plain);
    let list = |all: Vec<ConnectionInfo>| Json::list(all.into_iter().map(move |one| describe(&one)));
    vec![("connections".into(), list(plain)), ("secure_connections".into(), list(secure))]
}

fn connection_in_brief(connection: &ConnectionInfo) -> Value {
    json!({
        "remote_socket_address": java::address(connection.peer).trim_start_matches('/'),
        "interest_ops": u8::from(connection.is_reading) + 4 * u8::from(connection.is_writing),
        "outstanding_requests": connection.outstanding,
        "packets_received": connection.traffic.packets_received,
        "packets_sent": connection.traffic.packets_sent,
    })
}

fn connection_in_full(connection: &ConnectionInfo) -> Value {
    let last = connection.traffic.last_reply;
    let latency = connection.traffic.latency_ms;
    let mut report = connection_in_brief(connection);
    report["session_id"] = connection.session.map_or(0, |session| session.0).into();
    report["last_operation"] = last.map_or("NA", |reply| abbreviation(reply.opcode)).into();
    report["established"] = (connection.established.0 as i64 + wall_offset_ms()).into();
    report["session_timeout"] = connection.timeout_ms.into();
    report["last_cxid"] = connection.traffic.last_xid.unwrap_or(-1).into();
    report["last_zxid"] = last.map_or(Zxid::NONE, |reply| reply.zxid).0.into();
    report["last_response_time"] = last.map_or(0, |reply| reply.at.0).into();
    report["last_latency"] = latency.last.into();
    report["min_latency"] = latency.min.into();
    report["avg_latency"] = (latency.mean() as u64).into();
    report["max_latency"] = latency.max.into();
    report
}

pub(super) fn is_read_only<'a>(_: &'a Monitor, overview: &Overview) -> CommandResult<'a> {
    Ok(fields(json!({ "read_only": overview.mode == Mode::ReadOnly })))
}

pub(super) fn dirs<'a>(monitor: &'a Monitor, _: &Overview) -> CommandResult<'a> {
    let snapshots = monitor.snapshot_dir();
    let logs = monitor.log_dir();
    Ok(fields(json!({ "datadir_size": snapshots.bytes, "logdir_size": logs.bytes })))
}

pub(super) fn hash<'a>(_: &'a Monitor, overview: &Overview) -> CommandResult<'a> {
    let entry = |ZxidDigest { zxid, digest }| json!({ "zxid": zxid.0, "digest": digest as i64, "digest_version": DIGEST_VERSION });
    Ok(fields(json!({ "digests": Vec::from_iter(overview.view.digest_log().map(entry)) })))
}

pub(super) fn last_snapshot<'a>(monitor: &'a Monitor, _: &Overview) -> CommandResult<'a> {
    let snapshot = monitor.sequencer.storage_stats().and_then(|stats| stats.last_snapshot);
    let written = snapshot.as_ref().and_then(|snapshot| fs::metadata(&snapshot.path).ok()?.modified().ok());
    let written = written.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(fields(json!({
        "zxid": format!("{:x}", snapshot.map_or(Zxid::NONE, |snapshot| snapshot.zxid).0),
        "timestamp": written.map_or(-1, |time| time.as_secs() as i64),
    })))
}

pub(super) fn dump<'a>(monitor: &'a Monitor, overview: &Overview) -> CommandResult<'a> {
    let deadlines = monitor.sequencer.deadlines();
    let sets = deadlines.chunk_by(|a, b| a.at == b.at).map(|set| {
        (set[0].at.0.to_string(), Value::from_iter(set.iter().map(|deadline| deadline.session.0)))
    });
    let owned = overview
        .ephemeral_owners()
        .into_iter()
        .map(|owner| (owner.0.to_string(), Value::from_iter(overview.view.ephemerals_of(owner))));
    Ok(vec![
        ("expiry_time_to_session_ids".into(), Json::of(Map::from_iter(sets))),
        ("session_id_to_ephemeral_paths".into(), Json::of(Map::from_iter(owned))),
    ])
}

pub(super) fn watch_summary<'a>(monitor: &'a Monitor, overview: &Overview) -> CommandResult<'a> {
    Ok(fields(json!({
        "num_connections": overview.stats.watches.connections,
        "num_paths": monitor.watched_path_count(),
        "num_total_watches": overview.stats.watches.data,
    })))
}

pub(super) fn watches<'a>(monitor: &'a Monitor, _: &Overview) -> CommandResult<'a> {
    // Each session's list is read to its end, from the same stream, before the next session is.
    let watches = Rc::new(RefCell::new(monitor.data_watches().peekable()));
    let sessions = iter::from_fn(move || {
        let session = watches.borrow_mut().peek()?.0;
        let watches = watches.clone();
        let paths = iter::from_fn(move || Some(watches.borrow_mut().next_if(|(of, _)| *of == session)?.1));
        Some((session.0.to_string(), Json::list(paths)))
    });
    Ok(vec![("session_id_to_watched_paths".into(), Json::map(sessions))])
}

pub(super) fn watches_by_path<'a>(monitor: &'a Monitor, overview: &Overview) -> CommandResult<'a> {
    let paths = monitor.data_watches_by_path(overview.stats.watches);
    let paths =
        paths.map(|(path, sessions)| (path, Json::list(sessions.into_iter().map(|session| session.0))));
    Ok(vec![("path_to_session_ids".into(), Json::map(paths))])
}

pub(super) fn leader<'a>(_: &'a Monitor, overview: &Overview) -> CommandResult<'a> {
    let id = overview.status.leader.ok_or_else(|| CommandError::plain("server is not initialized"))?;
    let membership = Membership::parse(&overview.status.membership).ok();
    let addresses = membership.iter().flat_map(|all| all.member(id)).flat_map(|leader| &leader.addresses);
    Ok(fields(json!({
        "is_leader": overview.mode == Mode::Leader,
        "leader_id": id.0,
        "leader_ip": Vec::from_iter(addresses.map(|address| &*address.quorum.host)).join("|"),
    })))
}

pub(super) fn observers<'a>(_: &'a Monitor, overview: &Overview) -> CommandResult<'a> {
    let learners = overview.status.leading.iter().flat_map(|leading| &leading.learners);
    let describe = |observer: &LearnerStatus| json!({ "sid": observer.id.0, "queued_packets_size": observer.unsent_bytes });
    let observers =
        Vec::from_iter(learners.filter(|learner| learner.is_observer && learner.is_synced).map(describe));
    Ok(fields(json!({ "synced_observers": observers.len(), "observers": observers })))
}

pub(super) fn voting_view<'a>(monitor: &'a Monitor, overview: &Overview) -> CommandResult<'a> {
    let membership = Membership::parse(&overview.status.membership).ok();
    let voters = membership.iter().flat_map(Membership::members).filter(|member| member.is_voter());
    let describe = |voter: &Member| {
        let own = monitor.settings.client_address().filter(|_| voter.id == monitor.settings.id);
        let view = json!({
            "server_addresses": addresses(voter, |address| &address.quorum),
            "election_addresses": addresses(voter, |address| &address.election),
            "client_address": voter.client.as_ref().or(own.as_ref()).map_or(String::new(), Address::to_string),
            "learner_type": "participant",
        });
        (voter.id.0.to_string(), view)
    };
    Ok(fields(json!({ "current_config": Map::from_iter(voters.map(describe)) })))
}

fn addresses(member: &Member, port: fn(&PeerAddress) -> &Address) -> Vec<String> {
    member.addresses.iter().map(|address| port(address).to_string()).collect()
}

/// ZooKeeper also reports which of the addresses are reachable. ringkeeper does not probe them.
fn endpoint(member: &Member, port: fn(&PeerAddress) -> &Address) -> Value {
    let all = || member.addresses.iter().map(port);
    json!({
        "empty": false,
        "one": all().next().map(Address::to_string),
        "all_addresses": addresses(member, port),
        "all_host_strings": Value::from_iter(all().map(|address| &*address.host)),
        "all_ports": Value::from_iter(all().map(|address| address.port)),
        "wildcard_addresses": Value::from_iter(all().map(|address| format!("0.0.0.0:{}", address.port))),
    })
}

pub(super) fn zab_state(monitor: &Monitor) -> JsonFields<'_> {
    let status = monitor.sequencer.status().unwrap_or_default();
    let membership = Membership::parse(&status.membership).ok();
    let Some(own) = membership.as_ref().and_then(|all| all.member(monitor.settings.id)) else {
        return fields(json!({ "voting": false, "zabstate": "" }));
    };
    fields(json!({
        "myid": own.id.0,
        "is_leader": status.leading.is_some(),
        "quorum_address": endpoint(own, |address| &address.quorum),
        "election_address": endpoint(own, |address| &address.election),
        "client_address": monitor.settings.client_address().as_ref().map(Address::to_string),
        "voting": own.is_voter() && !status.refilling,
        "last_zxid": status.zxid.to_string(),
        "zab_epoch": status.zxid.epoch().0,
        "zab_counter": status.zxid.counter(),
        "zabstate": status.peer_state.split(" - ").nth(1).unwrap_or("election"),
    }))
}
