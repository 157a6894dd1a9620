//! Whether the ensemble is healthy, and why not, in words.

use serde::Serialize;

use super::evidence::Evidence;
use super::members::MemberView;
use super::open_write::OpenWriteView;
use super::report::Role;
use super::words::{sentence, servers, servers_are, span};

const SLOW_WRITE_US: u64 = 1_000_000;
const STOPPED_WRITE_US: u64 = 5_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Healthy,
    /// Nothing is known to be wrong, but nobody can speak for some member.
    Unknown,
    Degraded,
    /// As far as this server can tell, no write commits.
    Unavailable,
}

#[derive(Clone, Debug, Serialize)]
pub struct Problem {
    pub member: i64,
    pub topic: String,
    pub text: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub health: Health,
    pub summary: String,
    pub problems: Vec<Problem>,
}

pub(super) fn judge(evidence: &Evidence, members: &[MemberView], write: Option<&OpenWriteView>) -> Verdict {
    let mut problems = Vec::new();
    let mut raise = |member, topic: &str, text| problems.push(Problem { member, topic: topic.into(), text });
    for member in members {
        if let Some((topic, text)) = fault_of(evidence, member) {
            raise(member.id, topic, sentence(&format!("server {} {text}", member.id)));
        }
    }
    if let Some(write) = write.filter(|write| write.age_us >= SLOW_WRITE_US) {
        raise(write.member, "slow write", write.text.clone());
    }
    for (&id, report) in &evidence.reports {
        for (topic, text) in &report.alarms {
            raise(id, topic, sentence(&format!("on {}: {text}", evidence.name(id))));
        }
    }

    let unknown = ids_where(members, |member| member.role == Role::Unknown);
    let (health, summary) = match why_writes_have_stopped(evidence, members, write) {
        Some(cause) => (Health::Unavailable, format!("{cause}{}", missing(members).unwrap_or_default())),
        None if !problems.is_empty() => {
            let cause = missing(members).unwrap_or_else(|| format!(" {}", problems[0].text));
            (Health::Degraded, format!("Writes go on.{cause}"))
        }
        None if !unknown.is_empty() => {
            let cause = "ZooKeeper and ringkeeper's first release give no reports";
            (
                Health::Unknown,
                format!("No fault is known, but nothing is known of {}: {cause}.", servers(&unknown)),
            )
        }
        None => (Health::Healthy, all_is_well(evidence, members)),
    };
    Verdict { health, summary, problems }
}

fn ids_where(members: &[MemberView], test: impl Fn(&MemberView) -> bool) -> Vec<i64> {
    members.iter().filter(|member| test(member)).map(|member| member.id).collect()
}

fn all_is_well(evidence: &Evidence, members: &[MemberView]) -> String {
    match evidence.leader() {
        None => "This server stands alone, and serves.".into(),
        Some(leader) if members.len() == 1 => format!("Server {leader} leads, and is the only member."),
        Some(leader) => format!("Server {leader} leads, and every member is in step."),
    }
}

/// A sentence to follow another, if any member is down or silent.
fn missing(members: &[MemberView]) -> Option<String> {
    let those = |role, state| servers_are(&ids_where(members, |member| member.role == role), state);
    let parts = Vec::from_iter(those(Role::Down, "down").into_iter().chain(those(Role::Silent, "silent")));
    (!parts.is_empty()).then(|| format!(" {}", sentence(&parts.join(", and "))))
}

fn why_writes_have_stopped(
    evidence: &Evidence,
    members: &[MemberView],
    write: Option<&OpenWriteView>,
) -> Option<String> {
    if let Some(membership) = &evidence.membership {
        let own = evidence.own;
        let Some(leader) = evidence.leader() else {
            let is_heard = |member: &MemberView| {
                member.id != own && !matches!(member.role, Role::Silent | Role::Down | Role::Unknown)
            };
            let heard = servers(&ids_where(members, is_heard));
            return Some(format!("Server {own} knows of no leader, and cannot write. It hears {heard}."));
        };
        let in_step = ids_where(members, |member| {
            matches!(member.role, Role::Leader | Role::Follower | Role::Unknown) && member.silent_ms.is_none()
        });
        if !in_step.contains(&leader) {
            return Some(format!("Server {own} cannot write, since its leader does not answer."));
        }
        // Members that this server does not hear may still hear the leader.
        if evidence.leaders_report().is_some() && !membership.is_quorum(|id| in_step.contains(&id.0)) {
            return Some(format!("The leader, server {leader}, hears no quorum, and cannot commit."));
        }
    }
    let is_at_leader = |write: &OpenWriteView| evidence.leader().is_none_or(|leader| leader == write.member);
    let stopped = write.filter(|write| write.age_us >= STOPPED_WRITE_US && is_at_leader(write))?;
    Some(format!("Writes have stopped. {}", stopped.text))
}

/// A topic, and the rest of a sentence that begins with the member's name.
fn fault_of(evidence: &Evidence, member: &MemberView) -> Option<(&'static str, String)> {
    let own = evidence.own;
    let silence = member.silent_ms.map(span);
    let since = silence.as_ref().map(|silence| format!(" for {silence}")).unwrap_or_default();
    let its_leader = evidence.reports.get(&member.id).and_then(|report| report.leader);
    let unanswered = evidence
        .unanswered
        .get(&member.id)
        .filter(|_| evidence.contact(member.id).is_some_and(|contact| contact.takes_reports == Some(true)));
    Some(match member.role {
        Role::Standalone | Role::Unknown => return None,
        Role::Down if silence.is_none() => ("down", format!("is down: server {own} cannot connect to it")),
        Role::Down => ("down", format!("has been down{since}: server {own} cannot connect to it")),
        Role::Silent => {
            let is_timed = member.absence.is_some_and(|absence| absence.returned_ms_ago.is_none());
            let longer = if is_timed || silence.is_none() { "" } else { " or longer" };
            ("silent", format!("has been silent{since}{longer}: it is paused, starved or cut off"))
        }
        Role::Looking => ("no leader", "is looking for a leader, and serves no client".into()),
        Role::ReadOnly => ("no leader", "has no leader, and serves only read-only clients".into()),
        Role::Syncing => ("syncing", "is syncing with the leader, and serves no client yet".into()),
        Role::Refilling => ("refilling", "has lost data, and does not vote until it has a copy".into()),
        _ if silence.is_some() => {
            ("cut off", format!("answers, but has been out of touch with its leader{since}"))
        }
        _ if its_leader.is_some() && its_leader != evidence.leader() => {
            ("old leader", "has not yet noticed that there is a new leader".into())
        }
        _ => {
            let wait = span(unanswered?.for_ms);
            ("no report", format!("has not answered server {own} for {wait}, though it still answers pings"))
        }
    })
}
