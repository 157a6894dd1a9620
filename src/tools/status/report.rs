//! What `ringkeeper status` prints, as a table or as JSON.

use std::fmt;

use proto::membership::Membership;
use proto::{ServerId, Zxid};

use super::row::MemberRow;
use super::split;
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
    pub(super) split: Option<String>,
}

/// Counters of different epochs cannot be compared, but a leader that has written nothing is not ahead.
fn lag(leader: Zxid, member: Zxid) -> Option<i64> {
    match leader.epoch() == member.epoch() {
        true => Some((leader.0 - member.0).max(0)),
        false => (leader.counter() == 0).then_some(0),
    }
}

/// Names the voters that do not answer, if the others are no quorum.
fn lack_of_quorum(members: &[MemberRow], membership: &Membership) -> Option<String> {
    let missing = members.iter().filter(|row| row.voter == Some(true) && row.state == "unreachable");
    let is_up = |id: ServerId| missing.clone().all(|row| row.id != Some(id.0));
    let names = Vec::from_iter(missing.clone().map(MemberRow::name)).join(", ");
    (!members.iter().any(MemberRow::serves) && !membership.is_quorum(is_up))
        .then(|| format!("too few voters answer for a quorum; missing: {names}"))
}

impl EnsembleStatus {
    /// Without a `membership`, the user has asked about these servers alone.
    pub(super) fn new(mut members: Vec<MemberRow>, membership: Option<Membership>) -> Self {
        let split = split::find(&members, membership.as_ref());
        let leader = members.iter().find(|row| row.state == "leader" && split.is_none());
        let lead = leader.and_then(MemberRow::zxid);
        for row in members.iter_mut().filter(|row| row.serves()) {
            row.lag = lead.zip(row.zxid()).and_then(|(leader, member)| lag(leader, member));
        }
        let has_trouble = split.is_some() || members.iter().any(|row| row.trouble.is_some());
        let health = match members.iter().filter(|row| row.serves()).count() {
            0 => Health::Down,
            all if all == members.len() && !has_trouble => Health::Whole,
            _ => Health::Partial,
        };
        let notes = members.iter().flat_map(|row| {
            let name = if split.is_some() && row.address.is_some() { row.place() } else { row.name() };
            row.trouble.iter().chain(&row.notes).map(move |note| format!("{name}: {note}"))
        });
        let no_quorum = membership.and_then(|membership| lack_of_quorum(&members, &membership));
        Self { health, notes: split.iter().cloned().chain(notes).chain(no_quorum).collect(), members, split }
    }

    /// For servers that could not list their members, of which some may be missing.
    pub(super) fn of_some_members(members: Vec<MemberRow>) -> Self {
        let status = Self::new(members, None);
        match status.health {
            Health::Whole if status.members[0].state != "standalone" => {
                Self { health: Health::Partial, ..status }
            }
            _ => status,
        }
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
