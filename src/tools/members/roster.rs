//! The members, and which of them are in sync with the leader.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result};
use proto::ServerId;
use proto::membership::{Member, Membership};

use crate::admin::{LearnerSummary, MembersSummary};
use crate::client::{ConnectOptions, Host, Login};
use crate::terminal::text;
use crate::tools::admin_client::http::AdminClient;

const ASK_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// A member that has lost data copies the leader's under its id with this bit set.
const REFILL_BIT: u32 = 62;
/// A follower that has owed an ACK for this long may be frozen or cut off, though still connected.
pub(super) const STALLED_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum MemberState {
    Leader,
    Follower,
    Observer,
    Syncing,
    Stalled,
    Absent,
    Unknown,
}

impl MemberState {
    pub fn acknowledges(self) -> bool {
        matches!(self, Self::Leader | Self::Follower)
    }

    pub fn is_in_sync(self) -> bool {
        self.acknowledges() || self == Self::Observer
    }

    fn of_learner(learner: &LearnerSummary) -> (ServerId, Self) {
        if learner.id >> REFILL_BIT == 1 {
            return (ServerId(learner.id ^ 1 << REFILL_BIT), Self::Syncing);
        }
        let state = match learner {
            LearnerSummary { is_synced: false, .. } => Self::Syncing,
            LearnerSummary { is_observer: true, .. } => Self::Observer,
            _ if Duration::from_millis(learner.owing_ms) >= STALLED_AFTER => Self::Stalled,
            _ => Self::Follower,
        };
        (ServerId(learner.id), state)
    }
}

impl fmt::Display for MemberState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub struct Roster {
    pub(super) membership: Membership,
    /// The server that was asked.
    pub(super) asked: ServerId,
    pub(super) leader: Option<ServerId>,
    pub(super) reconfig_enabled: bool,
    /// Has every member, and the other servers that follow the leader.
    pub(super) states: BTreeMap<ServerId, MemberState>,
}

impl Roster {
    /// `login` serves to ask the members' client ports, about those of which the leader says nothing.
    pub fn ask(admin: &AdminClient, login: &Login) -> Result<Self> {
        Self::ask_with(admin, login, None)
    }

    /// `outsider` is a server that may follow the leader, and is no member.
    pub(super) fn ask_with(admin: &AdminClient, login: &Login, outsider: Option<&Member>) -> Result<Self> {
        let summary: MembersSummary = serde_json::from_value(admin.get("members", ASK_TIMEOUT)?)
            .context("the server's answer is malformed")?;
        let asked = summary.id.map(ServerId).context(
            "this server is standalone. To grow it, give it a myid, its own server.N line, \
             standaloneEnabled=false and reconfigEnabled=true, and restart it",
        )?;
        let membership = Membership::parse(&summary.membership)?;
        let leader = summary.leader.map(ServerId);
        let outsider = outsider.filter(|outsider| membership.member(outsider.id).is_none());
        let servers = Vec::from_iter(membership.members().chain(outsider));
        let mut states = BTreeMap::from_iter(summary.learners.iter().flatten().map(MemberState::of_learner));
        if let Some(leader) = leader {
            states.insert(leader, MemberState::Leader);
            let observes = membership.member(asked).is_some_and(|own| !own.is_voter());
            states.entry(asked).or_insert(if observes {
                MemberState::Observer
            } else {
                MemberState::Follower
            });
        }
        // The leader does not see an observer that a follower serves.
        let is_surely_absent = |id| summary.learners.is_some() && membership.is_voter(id);
        let (absent, unseen): (Vec<&Member>, _) =
            servers.iter().filter(|it| !states.contains_key(&it.id)).partition(|it| is_surely_absent(it.id));
        states.extend(absent.iter().map(|member| (member.id, MemberState::Absent)));
        states.extend(probe_all(&unseen, &servers, &summary, login));
        Ok(Self { membership, asked, leader, reconfig_enabled: summary.reconfig_enabled, states })
    }

    pub(super) fn state(&self, id: ServerId) -> MemberState {
        self.states.get(&id).copied().unwrap_or(MemberState::Absent)
    }

    /// Whether every member is in sync.
    pub fn is_whole(&self) -> bool {
        self.leader.is_some() && self.membership.members().all(|member| self.state(member.id).is_in_sync())
    }

    /// How many of the voters that are in sync may fail, whichever they are. `None` with groups.
    fn spare_voters(&self) -> Option<usize> {
        let voters = self.membership.voters();
        let in_sync = voters.clone().filter(|&id| self.state(id).acknowledges()).count();
        (!self.membership.has_groups()).then(|| in_sync.saturating_sub(voters.count() / 2 + 1))
    }

    fn rows(&self) -> impl Iterator<Item = RosterRow> {
        self.states.iter().map(|(&id, &state)| {
            let member = self.membership.member(id);
            let role = member.map_or("not a member", |it| if it.is_voter() { "voter" } else { "observer" });
            RosterRow { id: id.0, role, state, line: member.map(|member| format!("server.{id}={member}")) }
        })
    }
}

fn probe_all(
    servers: &[&Member],
    all: &[&Member],
    summary: &MembersSummary,
    login: &Login,
) -> BTreeMap<ServerId, MemberState> {
    let probe_one = |member: &Member| {
        let host = client_host(member, all, summary, login.tls.is_some());
        (member.id, host.map_or(MemberState::Unknown, |host| probe(host, login)))
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter(servers.iter().map(|member| scope.spawn(|| probe_one(member))));
        threads.into_iter().map(|thread| thread.join().expect("a panic ends the process")).collect()
    })
}

/// A line without a client port is taken to have the port of the server that was asked.
fn client_host(member: &Member, all: &[&Member], summary: &MembersSummary, has_tls: bool) -> Option<Host> {
    let peer_host = &member.addresses[0].quorum.host;
    let (stated, usual_port) = match has_tls {
        true => (&member.secure_client, summary.secure_port),
        false => (&member.client, summary.client_port),
    };
    let Some(stated) = stated else {
        let on_host = all.iter().filter(|other| other.addresses[0].quorum.host == *peer_host).count();
        return usual_port.filter(|_| on_host == 1).map(|port| Host { name: peer_host.clone(), port });
    };
    let is_wildcard = stated.ip().is_some_and(|ip| ip.is_unspecified());
    Some(Host { name: if is_wildcard { peer_host } else { &stated.host }.clone(), port: stated.port })
}

fn probe(host: Host, login: &Login) -> MemberState {
    let options = ConnectOptions { login: login.clone(), ..ConnectOptions::new(host.clone().into()) };
    let answer = options.ask(&host, "srvr", PROBE_TIMEOUT).unwrap_or_default();
    match answer.lines().find_map(|line| line.strip_prefix("Mode: ")) {
        Some("leader") => MemberState::Leader,
        Some("follower") => MemberState::Follower,
        Some("observer") => MemberState::Observer,
        _ => MemberState::Absent,
    }
}

#[derive(serde::Serialize)]
struct RosterRow {
    id: i64,
    role: &'static str,
    state: MemberState,
    line: Option<String>,
}

impl serde::Serialize for Roster {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let fields = serde_json::json!({
            "version": self.membership.version.to_string(),
            "leader": self.leader.map(|id| id.0),
            "reconfig_enabled": self.reconfig_enabled,
            "spare_voters": self.spare_voters(),
            "members": Vec::from_iter(self.rows()),
        });
        fields.serialize(out)
    }
}

impl fmt::Display for Roster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = |row: RosterRow| {
            [row.id.to_string(), row.role.into(), row.state.to_string(), row.line.unwrap_or_default()]
        };
        f.write_str(&text::table(["ID", "ROLE", "STATE", "LINE"], self.rows().map(cells)))?;
        match (self.leader, self.spare_voters()) {
            (None, _) => write!(f, "\nServer {} has no leader.", self.asked),
            (_, None) => Ok(()),
            (_, Some(0)) => write!(f, "\nThe loss of one more voter would stop the ensemble."),
            (_, Some(1)) => write!(f, "\nThe ensemble can lose 1 more voter."),
            (_, Some(spare)) => write!(f, "\nThe ensemble can lose {spare} more voters."),
        }
    }
}
