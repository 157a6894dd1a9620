//! What has become of each member: by its own word, or else by that of the members which ping it.

use std::net::SocketAddr;

use proto::membership::{Address, Member};
use serde::Serialize;

use super::evidence::Evidence;
use super::report::{Facts, Role};
use crate::admin::absences::{Absence, has_spoken_lately};

#[derive(Clone, Debug, Serialize)]
pub struct MemberView {
    pub id: i64,
    /// Its quorum port. `None` on a standalone server.
    pub address: Option<String>,
    pub is_voter: bool,
    pub role: Role,
    /// Txns that the member has not acknowledged, or that an observer has not been sent.
    pub lag: Option<u64>,
    /// Set if nobody hears the member, or if the member and its leader do not hear each other. The
    /// silence may have begun earlier, if no member was pinging the member then.
    pub silent_ms: Option<u64>,
    /// The latest one.
    pub absence: Option<Absence>,
    /// The URL of its status page.
    pub page: Option<String>,
    /// `None` if it gave no report.
    pub report: Option<Facts>,
}

pub(super) fn all(evidence: &Evidence) -> Vec<MemberView> {
    let members = evidence.membership.iter().flat_map(|membership| membership.members());
    let mut views = Vec::from_iter(members.map(|member| view(evidence, member.id.0, Some(member))));
    if views.iter().all(|view| view.id != evidence.own) {
        views.push(view(evidence, evidence.own, None));
    }
    views
}

fn view(evidence: &Evidence, id: i64, member: Option<&Member>) -> MemberView {
    let report = evidence.reports.get(&id);
    let unanswered = evidence.unanswered.get(&id);
    let link = evidence.best_link_to(id);
    let is_voter = member.is_some_and(Member::is_voter);
    let witnesses = evidence.leaders_report().into_iter().chain(evidence.reports.get(&evidence.own));
    let absence = witnesses.filter_map(|witness| witness.absences.get(&id)).copied().next();
    let lost_ms = absence.filter(|it| it.returned_ms_ago.is_none()).map(|it| it.lost_ms_ago);
    let role = report.map_or_else(|| role_without_report(evidence, id, is_voter, lost_ms), |it| it.role);
    let silent_ms = match (role, report) {
        (Role::Down, _) => lost_ms,
        (Role::Silent, _) => link.map(|link| link.silent_ms).or(lost_ms).max(unanswered.map(|it| it.for_ms)),
        (Role::Follower | Role::Observer, Some(report)) => {
            let from_leader = report.leader.and_then(|leader| report.link_to(leader));
            link.into_iter().chain(from_leader).filter(|link| link.is_silent).map(|link| link.silent_ms).max()
        }
        _ => None,
    };
    let quorum_port = member.map(|member| &member.addresses[0].quorum);
    let page = report.or(unanswered.and_then(|it| it.last_report.as_ref())).and_then(|report| report.page);
    MemberView {
        id,
        address: quorum_port.map(Address::to_string),
        is_voter,
        role,
        lag: if role == Role::Leader { Some(0) } else { link.and_then(|link| link.lag) },
        silent_ms,
        absence,
        page: page.zip(quorum_port).and_then(|((bound, has_tls), known)| page_url(bound, has_tls, known)),
        report: report.map(|report| report.facts.clone()),
    }
}

fn role_without_report(evidence: &Evidence, id: i64, is_voter: bool, lost_ms: Option<u64>) -> Role {
    let contact = evidence.contact(id);
    let owes_report = evidence.unanswered.contains_key(&id)
        && (is_voter || contact.is_some_and(|contact| contact.takes_reports.is_some()));
    let is_missed = lost_ms.is_some() || is_voter && evidence.leaders_report().is_some();
    match evidence.best_link_to(id) {
        Some(link) if !link.is_silent => link.role,
        _ if contact.is_some_and(|contact| contact.is_closed) => Role::Down,
        Some(_) => Role::Silent,
        None if owes_report => Role::Silent,
        None if contact.is_some_and(has_spoken_lately) && (is_missed || evidence.leader().is_none()) => {
            Role::Looking
        }
        None if is_missed => Role::Silent,
        None => Role::Unknown,
    }
}

/// The member is named as its peers name it, unless its admin port listens on another address. `None` if
/// that is the loopback address of a machine that may not be the caller's.
fn page_url(bound: SocketAddr, has_tls: bool, known_as: &Address) -> Option<String> {
    let ip = bound.ip().to_canonical();
    let is_local = known_as.ip().map_or(known_as.host == "localhost", |ip| ip.is_loopback());
    let host = match ip.is_unspecified() {
        true => known_as.host.clone(),
        false if ip.is_loopback() && !is_local => return None,
        false => ip.to_string(),
    };
    let scheme = if has_tls { "https" } else { "http" };
    Some(format!("{scheme}://{}/", Address { host, port: bound.port() }))
}
