//! Every member's part in a kick, once its shards have closed the connections: ending their sessions, and
//! reporting to the member that was given the command.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::Receiver;
use proto::{ErrorCode, SessionId};
use shard::KickedConnections;
use shard::rules::KickTarget;

use super::reports::{ClosedConnection, EndedSessions, KickEffect};
use super::sessions::end_sessions;
use super::store::create;
use crate::admin::monitor::Monitor;
use crate::client::{Error, ZkRequest};

/// The report must fit in a znode.
const CONNECTIONS_LISTED: usize = 200;
/// A change of leader may close the connection that the report is sent on.
const ATTEMPTS: usize = 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(300);

pub fn spawn(monitor: Arc<Monitor>, from_shards: Receiver<KickedConnections>) -> io::Result<()> {
    let run = move || {
        let mut unfinished = HashMap::<_, (usize, Vec<_>)>::new();
        for mut kicked in from_shards {
            let (shards, mut connections) = unfinished.remove(&kicked.created).unwrap_or_default();
            kicked.connections.append(&mut connections);
            if shards + 1 < monitor.shards.shard_count() {
                unfinished.insert(kicked.created, (shards + 1, kicked.connections));
            } else {
                finish(&monitor, kicked);
            }
        }
    };
    thread::Builder::new().name("kicks".into()).spawn(run).map(drop)
}

fn finish(monitor: &Monitor, KickedConnections { rule_path, kick, mut connections, .. }: KickedConnections) {
    // A connection that changes shards meanwhile is reported by both.
    connections.sort_unstable();
    connections.dedup();
    let member = monitor.settings.id.0;
    let mut sessions = Vec::from_iter(connections.iter().map(|&(_, session)| session));
    // Only its own member knows a local session.
    if let KickTarget::Session(session) = kick.target
        && !sessions.contains(&session)
        && monitor.shards.view().is_some_and(|view| view.session_timeout(session).is_none())
    {
        sessions.push(session);
    }
    let describe = |&(peer, session): &(SocketAddr, SessionId)| ClosedConnection {
        member,
        address: SocketAddr::new(peer.ip().to_canonical(), peer.port()),
        session: (session != SessionId::NONE).then(|| session.to_string()),
    };
    let effect = KickEffect {
        connections_closed: connections.len(),
        connections: connections.iter().take(CONNECTIONS_LISTED).map(describe).collect(),
        ended: if kick.ends_sessions { end_sessions(monitor, sessions) } else { EndedSessions::default() },
    };
    let data = serde_json::to_vec(&effect).expect("a report is plain data");
    for attempt in 1..=ATTEMPTS {
        match write_report(monitor, &format!("{rule_path}/{member}"), &data) {
            // Nobody waits any more, or an earlier attempt succeeded.
            Ok(()) | Err(Error::Refused(ErrorCode::NoNode | ErrorCode::NodeExists)) => return,
            Err(error) if attempt == ATTEMPTS => {
                tracing::warn!("cannot report on the kick of {}: {error}", kick.target)
            }
            Err(_) => thread::sleep(RETRY_INTERVAL),
        }
    }
}

fn write_report(monitor: &Monitor, path: &str, data: &[u8]) -> Result<(), Error> {
    let mut client = monitor.own_session("the report on a kick")?;
    let outcome = client.call(&ZkRequest::Write(create(path, data)), |_| Ok(()));
    // A session that cannot be closed expires.
    let _ = client.close();
    outcome
}
