//! What `ringkeeper status` prints, as a table or as JSON.

use std::fmt;

use proto::Zxid;
use proto::membership::Membership;

use crate::admin::ServerSummary;
use crate::client::Host;
use crate::terminal::text;

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Whole,
    Partial,
    Down,
}

#[derive(serde::Serialize)]
pub struct EnsembleStatus {
    pub health: Health,
    pub(super) members: Vec<MemberRow>,
    /// Each member's trouble, and what could not be learnt.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub membership: Option<Membership>,
}

#[derive(Clone, Default, serde::Serialize)]
pub(super) struct MemberRow {
    pub id: Option<i64>,
    pub address: Option<String>,
    #[serde(skip)]
    pub host: Option<Host>,
    pub voter: Option<bool>,
    /// A mode, or `not serving`, `unreachable` or `unknown`.
    pub state: String,
    /// Why the member cannot join its ensemble, and what the operator should do.
    pub trouble: Option<String>,
    pub zxid: Option<String>,
    /// Txns behind the leader.
    pub lag: Option<i64>,
    pub znodes: Option<u64>,
    pub connections: Option<u64>,
    pub outstanding: Option<u64>,
    pub avg_latency_ms: Option<f64>,
    pub watches: Option<u64>,
    pub version: Option<String>,
    #[serde(skip)]
    pub notes: Vec<String>,
    /// Its membership has no member in common with that of the others.
    #[serde(skip)]
    pub is_foreign: bool,
}

impl MemberRow {
    pub(super) fn of_summary(
        host: Option<Host>,
        ServerSummary { id, trouble, serving, .. }: ServerSummary,
    ) -> Self {
        let row = Self { id, address: host.as_ref().map(Host::to_string), host, ..Self::default() };
        let Some(serving) = serving else { return row.not_serving(trouble) };
        Self {
            state: serving.mode,
            trouble,
            zxid: Some(serving.zxid),
            znodes: Some(serving.znodes),
            connections: Some(serving.connections),
            outstanding: Some(serving.outstanding),
            avg_latency_ms: Some(serving.avg_latency_ms),
            watches: Some(serving.watches),
            version: serving.version.split(',').next().map(String::from),
            ..row
        }
    }

    pub(super) fn not_serving(self, trouble: Option<String>) -> Self {
        let guess = trouble.is_none().then(|| "it is starting, or has no quorum".into());
        Self { state: "not serving".into(), trouble, notes: Vec::from_iter(guess), ..self }
    }

    fn serves(&self) -> bool {
        ["leader", "follower", "observer", "standalone"].contains(&self.state.as_str())
    }

    fn zxid(&self) -> Option<Zxid> {
        text::parse_zxid(self.zxid.as_ref()?).ok()
    }

    pub(super) fn name(&self) -> String {
        self.id.map_or_else(
            || self.address.clone().unwrap_or("the local server".into()),
            |id| format!("member {id}"),
        )
    }
}

/// Counters of different epochs cannot be compared, but a leader that has written nothing is not ahead.
fn lag(leader: Zxid, member: Zxid) -> Option<i64> {
    match leader.epoch() == member.epoch() {
        true => Some((leader.0 - member.0).max(0)),
        false => (leader.counter() == 0).then_some(0),
    }
}

/// Why these servers are not one ensemble, if they are not.
fn split_of(members: &[MemberRow]) -> Option<String> {
    let named = |is_meant: &dyn Fn(&MemberRow) -> bool| {
        Vec::from_iter(members.iter().filter(|row| is_meant(row)).map(MemberRow::name))
    };
    let foreign = named(&|row| row.is_foreign);
    let standalone = named(&|row| row.state == "standalone");
    let leaders = named(&|row| row.state == "leader");
    let (cause, names) = if !foreign.is_empty() {
        ("in another ensemble", foreign)
    } else if !standalone.is_empty() && members.len() > 1 {
        ("standalone, with a tree of its own", standalone)
    } else if leaders.len() > 1 {
        ("each a leader", leaders)
    } else {
        return None;
    };
    Some(format!("these servers are not one ensemble; {cause}: {}", names.join(", ")))
}

impl EnsembleStatus {
    pub(super) fn new(mut members: Vec<MemberRow>, knows_members: bool) -> Self {
        let lead = members.iter().find(|row| row.state == "leader").and_then(MemberRow::zxid);
        for row in members.iter_mut().filter(|row| row.serves()) {
            row.lag = lead.zip(row.zxid()).and_then(|(leader, member)| lag(leader, member));
        }
        let split = split_of(&members);
        let has_trouble = split.is_some() || members.iter().any(|row| row.trouble.is_some());
        let health = match members.iter().filter(|row| row.serves()).count() {
            0 => Health::Down,
            _ if has_trouble => Health::Partial,
            all if all == members.len() && (knows_members || members[0].state == "standalone") => {
                Health::Whole
            }
            _ => Health::Partial,
        };
        let notes = members.iter().flat_map(|row| {
            row.trouble.iter().chain(&row.notes).map(|note| format!("{}: {note}", row.name()))
        });
        Self { health, notes: split.into_iter().chain(notes).collect(), members, membership: None }
    }

    pub(super) fn leader(&self) -> Option<&MemberRow> {
        self.members.iter().find(|row| row.state == "leader")
    }

    pub(super) fn serving(&self) -> usize {
        self.members.iter().filter(|row| row.serves()).count()
    }
}

impl fmt::Display for EnsembleStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn cell(value: &Option<impl ToString>) -> String {
            value.as_ref().map_or("-".into(), ToString::to_string)
        }
        let heading = [
            "ID", "ADDRESS", "STATE", "ZXID", "LAG", "ZNODES", "CONNS", "QUEUED", "AVG MS", "WATCHES",
            "VERSION",
        ];
        let rows = self.members.iter().map(|row| {
            [
                cell(&row.id),
                cell(&row.address),
                row.state.clone(),
                cell(&row.zxid),
                cell(&row.lag),
                cell(&row.znodes),
                cell(&row.connections),
                cell(&row.outstanding),
                cell(&row.avg_latency_ms),
                cell(&row.watches),
                cell(&row.version),
            ]
        });
        f.write_str(&text::table(heading, rows))?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{}", text::escape(note)))
    }
}
