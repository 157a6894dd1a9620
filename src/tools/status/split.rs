//! Telling whether servers that answer are one ensemble.

use std::collections::BTreeMap;

use proto::ServerId;
use proto::membership::{Member, Membership};

use super::row::MemberRow;

/// Members of one ensemble may each name themselves by a wildcard, or be a reconfig apart.
pub(super) fn share_a_member(one: &Membership, other: &Membership) -> bool {
    let is_named = |member: &&Member| member.addresses[0].quorum.ip().is_none_or(|ip| !ip.is_unspecified());
    let is_same =
        |member: &Member| other.member(member.id).is_some_and(|same| same.addresses == member.addresses);
    one == other || one.members().filter(is_named).any(is_same)
}

/// Why these servers are not one ensemble, if they are not. Each row is another process.
pub(super) fn find(rows: &[MemberRow], membership: Option<&Membership>) -> Option<String> {
    let ours = membership.or_else(|| rows.iter().find_map(|row| row.members.listed()));
    let is_foreign = |row: &MemberRow| {
        ours.zip(row.members.listed()).is_some_and(|(ours, theirs)| !share_a_member(theirs, ours))
    };
    let shares_its_id = |row: &MemberRow| {
        row.id.is_some() && rows.iter().filter(|other| other.answers() && other.id == row.id).count() > 1
    };
    let is_left_out = |row: &MemberRow| {
        membership.zip(row.id).is_some_and(|(membership, id)| membership.member(ServerId(id)).is_none())
    };
    let blame = |cause: &str, least: usize, is_meant: &dyn Fn(&MemberRow) -> bool| {
        let places = Vec::from_iter(rows.iter().filter(|row| is_meant(row)).map(MemberRow::place));
        (places.len() >= least && rows.len() > 1).then(|| format!("{cause}: {}", places.join(", ")))
    };
    let causes = [
        blame("in another ensemble", 1, &is_foreign),
        blame("standalone, with a tree of its own", 1, &|row| row.state == "standalone"),
        blame("each a leader", 2, &|row| row.state == "leader"),
        differing(rows, "their histories differ", |row| {
            Some(format!("history {}", row.leadership.as_ref()?.history.as_ref()?))
        }),
        blame("different servers with the same id", 2, &shares_its_id),
        blame("not among the members", 1, &is_left_out),
        differing(rows, "their leaders differ", |row| {
            row.leadership.as_ref().map(|under| format!("member {} in epoch {}", under.leader, under.epoch))
        }),
        blame("all follow a leader that is none of them", 2, &|_| {
            membership.is_some() && rows.iter().all(|row| row.serves() && row.state != "leader")
        }),
    ];
    // Later causes mostly follow from earlier ones.
    let causes = Vec::from_iter(causes.into_iter().flatten().take(2));
    (!causes.is_empty()).then(|| format!("these servers are not one ensemble; {}", causes.join("; ")))
}

fn differing(rows: &[MemberRow], cause: &str, mark: impl Fn(&MemberRow) -> Option<String>) -> Option<String> {
    let mut places: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (mark, row) in rows.iter().filter(|row| row.serves()).filter_map(|row| Some((mark(row)?, row))) {
        places.entry(mark).or_default().push(row.place());
    }
    let groups =
        Vec::from_iter(places.iter().map(|(mark, places)| format!("{mark} at {}", places.join(", "))));
    (groups.len() > 1).then(|| format!("{cause}: {}", groups.join(", and ")))
}
