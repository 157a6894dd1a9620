//! All that this server has learned of the ensemble, before any conclusion is drawn.

use std::collections::BTreeMap;

use proto::ServerId;
use proto::election::ReportDetail;
use proto::membership::Membership;
use replica::status::ContactStatus;

use super::report::{PingedLink, Report, Role};
use crate::admin::monitor::Monitor;
use crate::admin::peer_reports::PeerAnswer;

#[derive(Default)]
pub(super) struct Evidence {
    pub own: i64,
    /// `None` on a standalone server.
    pub membership: Option<Membership>,
    /// Those made just now, with our own.
    pub reports: BTreeMap<i64, Report>,
    pub unanswered: BTreeMap<i64, Unanswered>,
    pub contacts: Vec<ContactStatus>,
}

#[derive(Default)]
pub(super) struct Unanswered {
    pub for_ms: u64,
    pub last_report: Option<Report>,
}

impl Evidence {
    pub fn gather(monitor: &Monitor, detail: ReportDetail) -> Self {
        let answers = monitor.peer_reports.gather(&monitor.sequencer, detail);
        let status = monitor.sequencer.status().unwrap_or_default();
        let own = monitor.settings.id.0;
        let mut evidence = Self {
            own,
            membership: monitor.settings.ensemble.and_then(|_| Membership::parse(&status.membership).ok()),
            reports: [(own, Report::take(monitor, &status, detail))].into(),
            unanswered: BTreeMap::new(),
            contacts: status.contacts,
        };
        // Members owe no answer to a server that has been removed, or has yet to be added.
        if evidence.membership.as_ref().is_some_and(|members| members.member(ServerId(own)).is_some()) {
            answers.into_iter().for_each(|(id, answer)| evidence.add(id, answer));
        }
        evidence
    }

    /// A report that cannot be read counts as that of a member which gives none.
    fn add(&mut self, ServerId(id): ServerId, answer: PeerAnswer) {
        let report = answer.report.and_then(|report| serde_json::from_slice(&report).ok());
        match answer.unanswered_since {
            None => self.reports.extend(report.map(|report| (id, report))),
            Some(since) => {
                let for_ms = since.elapsed().as_millis() as u64;
                self.unanswered.insert(id, Unanswered { for_ms, last_report: report });
            }
        }
    }

    /// That of the latest epoch in which any member serves.
    pub fn leader(&self) -> Option<i64> {
        let serves = |report: &&Report| matches!(report.role, Role::Leader | Role::Follower | Role::Observer);
        self.reports.values().filter(serves).max_by_key(|report| report.epoch)?.leader
    }

    pub fn leaders_report(&self) -> Option<&Report> {
        self.reports.get(&self.leader()?).filter(|report| report.role == Role::Leader)
    }

    /// Of the links on which other members ping this one, the link that it last spoke on.
    pub fn best_link_to(&self, id: i64) -> Option<&PingedLink> {
        self.reports.values().filter_map(|report| report.link_to(id)).min_by_key(|link| link.silent_ms)
    }

    pub fn contact(&self, id: i64) -> Option<&ContactStatus> {
        self.contacts.iter().find(|contact| contact.id.0 == id)
    }

    /// As a sentence names the member.
    pub fn name(&self, id: i64) -> String {
        if self.membership.is_some() { format!("server {id}") } else { "this server".into() }
    }
}
