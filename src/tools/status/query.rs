//! Finding an ensemble's members from one address, and asking each how it is.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use proto::membership::{Member, Membership};
use state::tree::path::CONFIG;

use super::report::{EnsembleStatus, MemberRow};
use crate::admin::{ServerSummary, TROUBLE_PREFIX, TROUBLE_WORD};
use crate::client::{ClientSession, ConnectOptions, Host, ZkClient};
use crate::tools::admin_client::http::AdminClient;

/// Members are asked this many at a time.
const MAX_THREADS: usize = 64;

pub struct StatusQuery<'a> {
    pub client: &'a ConnectOptions,
    /// Where to start: these client ports, and the control socket of a server on this machine.
    pub hosts: Vec<Host>,
    pub local: Option<&'a AdminClient>,
    pub timeout: Duration,
}

/// A server that the user named, and what it knows.
struct EntryPoint {
    /// `None` for a local server with no client port that this command could use.
    host: Option<Host>,
    /// What the control socket said.
    row: Option<MemberRow>,
    id: Option<i64>,
    membership: Result<Option<Membership>, String>,
}

fn fields(answer: &str, separator: char) -> BTreeMap<&str, &str> {
    answer
        .lines()
        .filter_map(|line| line.split_once(separator))
        .map(|(key, value)| (key, value.trim()))
        .collect()
}

/// Members of one ensemble may each name themselves by a wildcard, or be a reconfig apart.
fn share_a_member(one: &Membership, other: &Membership) -> bool {
    let is_named = |member: &&Member| member.addresses[0].quorum.ip().is_none_or(|ip| !ip.is_unspecified());
    let is_same =
        |member: &Member| other.member(member.id).is_some_and(|same| same.addresses == member.addresses);
    one == other || one.members().filter(is_named).any(is_same)
}

fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let batch = |items: &[T]| {
        thread::scope(|scope| {
            let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a panic ends the process"))
                .collect::<Vec<_>>()
        })
    };
    items.chunks(MAX_THREADS).flat_map(batch).collect()
}

impl StatusQuery<'_> {
    pub fn ask_all(&self) -> EnsembleStatus {
        let mut entries = Vec::from_iter(self.local.map(|local| self.ask_local(local)));
        entries.extend(in_parallel(&self.hosts, |host| self.ask_for_members(host)));
        let known = entries.iter().filter_map(|entry| entry.membership.as_ref().ok()?.as_ref());
        let membership = known.max_by_key(|membership| membership.version).cloned();
        let members: Vec<&Member> = membership.iter().flat_map(|membership| membership.members()).collect();
        let is_foreign = |entry: &EntryPoint| match (&entry.membership, &membership) {
            (Ok(Some(theirs)), Some(ours)) => !share_a_member(theirs, ours),
            _ => false,
        };
        let (foreign, entries): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_foreign);
        let mut rows = in_parallel(&members, |member| self.examine_member(member, &members, &entries));
        let is_listed = |entry: &&EntryPoint| {
            rows.iter().any(|row| {
                entry.host.is_some() && row.host == entry.host || entry.id.is_some() && row.id == entry.id
            })
        };
        let others: Vec<&EntryPoint> = entries.iter().filter(|entry| !is_listed(entry)).collect();
        rows.extend(in_parallel(&others, |entry| {
            let mut row = self.examine_entry(entry);
            if let Err(reason) = &entry.membership
                && row.state != "standalone"
                && membership.is_none()
            {
                row.notes.push(format!("its members are unknown: {reason}"));
            }
            row
        }));
        rows.extend(in_parallel(&foreign, |entry| MemberRow {
            id: None,
            is_foreign: true,
            ..self.examine_entry(entry)
        }));
        let status = EnsembleStatus::new(rows, membership.is_some());
        EnsembleStatus { membership, ..status }
    }

    pub fn ask_given_only(&self) -> EnsembleStatus {
        let mut rows = Vec::from_iter(self.local.and_then(|local| self.ask_local(local).row));
        rows.extend(in_parallel(&self.hosts, |host| self.examine(host)));
        EnsembleStatus::new(rows, true)
    }

    fn ask_local(&self, local: &AdminClient) -> EntryPoint {
        let summary = match local.summary(self.timeout) {
            Ok(summary) => summary,
            Err(error) => {
                let row = MemberRow {
                    state: "unreachable".into(),
                    notes: vec![format!("{error:#}")],
                    ..MemberRow::default()
                };
                return EntryPoint {
                    host: None,
                    id: None,
                    membership: Err("it does not answer".into()),
                    row: Some(row),
                };
            }
        };
        let membership = summary.id.map(|_| Membership::parse(&summary.membership)).transpose();
        let membership = membership.map_err(|error| error.to_string());
        let members = membership.iter().flatten().flat_map(Membership::members);
        let own = members.into_iter().find(|member| Some(member.id.0) == summary.id);
        let name = own.map_or("localhost", |own| &own.addresses[0].quorum.host);
        let row = MemberRow::of_summary(self.local_host(&summary, name), summary);
        EntryPoint { host: row.host.clone(), id: row.id, membership, row: Some(row) }
    }

    /// The client port that this command would use. `name` stands in for a wildcard address.
    fn local_host(&self, summary: &ServerSummary, name: &str) -> Option<Host> {
        if self.client.tls().is_some() {
            return summary.secure_port.map(|port| Host { name: name.into(), port });
        }
        let host: Host = summary.client_address.as_ref()?.parse().ok()?;
        let is_wildcard = host.name.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
        Some(if is_wildcard { Host { name: name.into(), ..host } } else { host })
    }

    fn ask_for_members(&self, host: &Host) -> EntryPoint {
        let answer = match self.client.ask(host, "conf", self.timeout) {
            Ok(answer) => answer,
            Err(_) => {
                return EntryPoint {
                    host: Some(host.clone()),
                    row: None,
                    id: None,
                    membership: Err("it does not answer".into()),
                };
            }
        };
        let found = match fields(&answer, '=').get("serverId").and_then(|id| id.parse().ok()) {
            Some(id) => Ok((id, answer.split_once("membership: \n").unwrap_or_default().1.to_owned())),
            None => self.read_config_znode(host),
        };
        let (id, membership) = match found {
            Ok((id, members)) if members.trim().is_empty() && answer.contains("quorumPort=") => (
                Some(id),
                Err("ZooKeeper 3.4 does not list them; also name a member that runs ringkeeper".into()),
            ),
            Ok((_, members)) if members.trim().is_empty() => (None, Ok(None)),
            Ok((id, members)) => {
                (Some(id), Membership::parse(&members).map(Some).map_err(|error| error.to_string()))
            }
            Err(error) => {
                (None, Err(format!("`conf` is not answered, and {CONFIG} cannot be read: {error}")))
            }
        };
        EntryPoint { host: Some(host.clone()), row: None, id, membership }
    }

    /// Returns the server's id and the membership. A session id begins with the low byte of its
    /// server's id.
    fn read_config_znode(&self, host: &Host) -> Result<(i64, String)> {
        let options = self.client.with_servers(host.clone().into());
        let mut client = ZkClient::connect(&options, 0, &ClientSession::request(self.timeout), self.timeout)?;
        let low_byte = client.session().id.0 >> 56 & 0xFF;
        let read = client.get(CONFIG, false);
        client.close()?;
        let members = String::from_utf8_lossy(&read?.0.unwrap_or_default()).into_owned();
        let ids = Membership::parse(&members).ok();
        let id = ids
            .iter()
            .flat_map(Membership::members)
            .map(|member| member.id.0)
            .find(|id| id & 0xFF == low_byte);
        Ok((id.unwrap_or(low_byte), members))
    }

    fn examine_member(&self, member: &Member, all: &[&Member], entries: &[EntryPoint]) -> MemberRow {
        let peer_host = |member: &Member| member.addresses[0].quorum.host.clone();
        let given = entries.iter().find(|entry| entry.id == Some(member.id.0));
        let secure = member.secure_client.as_ref().filter(|_| self.client.tls().is_some());
        let stated = secure.or(member.client.as_ref()).map(|address| {
            let is_wildcard = address.ip().is_some_and(|ip| ip.is_unspecified());
            Host {
                name: if is_wildcard { peer_host(member) } else { address.host.clone() },
                port: address.port,
            }
        });
        let has_own_host = all.iter().filter(|other| peer_host(other) == peer_host(member)).count() == 1;
        let usual_port = entries
            .iter()
            .filter(|entry| entry.id.is_some())
            .find_map(|entry| Some(entry.host.as_ref()?.port));
        // Most server.N lines give only the plain port.
        let stated = stated.filter(|_| secure.is_some() || self.client.tls().is_none() || !has_own_host);
        let row = match (given, stated, usual_port.filter(|_| has_own_host)) {
            (Some(entry), ..) => self.examine_entry(entry),
            (None, Some(host), _) => self.examine(&host),
            (None, None, Some(port)) => {
                let mut row = self.examine(&Host { name: peer_host(member), port });
                row.notes.push(format!(
                    "its server.{} line has no such client port, so {port} was assumed",
                    member.id
                ));
                row
            }
            (None, None, None) => {
                let note =
                    format!("its server.{} line has no client port; add its address to --servers", member.id);
                MemberRow { state: "unknown".into(), notes: vec![note], ..MemberRow::default() }
            }
        };
        MemberRow { id: Some(member.id.0), voter: Some(member.is_voter()), ..row }
    }

    fn examine_entry(&self, entry: &EntryPoint) -> MemberRow {
        entry.row.clone().or_else(|| Some(self.examine(entry.host.as_ref()?))).unwrap_or_default()
    }

    fn ask_trouble(&self, host: &Host) -> Option<String> {
        let answer = self.client.ask(host, TROUBLE_WORD, self.timeout).ok()?;
        Some(answer.lines().next()?.strip_prefix(TROUBLE_PREFIX)?.into())
    }

    fn examine(&self, host: &Host) -> MemberRow {
        let row =
            MemberRow { address: Some(host.to_string()), host: Some(host.clone()), ..MemberRow::default() };
        let silent = |row, state: &str, note| MemberRow { state: state.into(), notes: vec![note], ..row };
        let answer = match self.client.ask(host, "srvr", self.timeout) {
            Ok(answer) if answer.contains("not currently serving") => {
                return row.not_serving(self.ask_trouble(host));
            }
            Ok(answer) => answer,
            Err(error) => return silent(row, "unreachable", error.to_string()),
        };
        let srvr = fields(&answer, ':');
        let Some(mode) = srvr.get("Mode") else {
            return silent(row, "unknown", "its answer to `srvr` has no mode; is this a client port?".into());
        };
        let number = |key| srvr.get(key)?.parse().ok();
        let mntr = self.client.ask(host, "mntr", self.timeout).unwrap_or_default();
        let watches = fields(&mntr, '\t').get("zk_watch_count").and_then(|count| count.parse::<f64>().ok());
        MemberRow {
            state: mode.to_string(),
            // ZooKeeper logs a warning for a word that it does not know.
            trouble: answer.contains("-ringkeeper-").then(|| self.ask_trouble(host)).flatten(),
            zxid: srvr.get("Zxid").map(|zxid| zxid.to_string()),
            znodes: number("Node count"),
            connections: number("Connections"),
            outstanding: number("Outstanding"),
            avg_latency_ms: srvr
                .get("Latency min/avg/max")
                .and_then(|all| all.split('/').nth(1)?.parse().ok()),
            watches: watches.map(|count| count as u64),
            version: srvr
                .get("Zookeeper version")
                .and_then(|version| version.split(',').next())
                .map(String::from),
            notes: Vec::from_iter(
                watches
                    .is_none()
                    .then(|| "its watches are unknown: add mntr to 4lw.commands.whitelist".into()),
            ),
            ..row
        }
    }
}
