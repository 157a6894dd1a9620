//! Conclusions from evidence that real processes give only for a moment.

use proto::ServerId;
use proto::membership::Membership;
use replica::status::ContactStatus;

use super::EnsembleView;
use super::evidence::{Evidence, Unanswered};
use super::health::Health;
use super::report::{PingedLink, Report, Role};
use crate::runtime::sequencer_io::WriteStage;

fn link(to: i64, role: Role, silent_ms: u64) -> PingedLink {
    PingedLink { to, role, silent_ms, is_silent: silent_ms >= 1000, ..PingedLink::default() }
}

fn follower(epoch: u32, leader: i64, silent_ms: u64) -> Report {
    let links = vec![link(leader, Role::Leader, silent_ms)];
    Report { role: Role::Follower, epoch, leader: Some(leader), links, ..Report::default() }
}

fn leader(epoch: u32, id: i64, followers: &[i64]) -> Report {
    let links = followers.iter().map(|&id| link(id, Role::Follower, 0)).collect();
    Report { role: Role::Leader, epoch, leader: Some(id), links, ..Report::default() }
}

/// As server 1 of three sees it. Members without a report are ringkeepers if `are_ringkeepers`.
fn view(reports: impl IntoIterator<Item = (i64, Report)>, are_ringkeepers: bool) -> EnsembleView {
    let lines = "server.1=zk1:1:2\nserver.2=zk2:1:2\nserver.3=zk3:1:2\n";
    let mut evidence = Evidence {
        own: 1,
        membership: Some(Membership::parse(lines).unwrap()),
        reports: reports.into_iter().collect(),
        ..Evidence::default()
    };
    for id in [2, 3].into_iter().filter(|id| !evidence.reports.contains_key(id)) {
        evidence.contacts.push(ContactStatus {
            id: ServerId(id),
            is_voter: true,
            is_closed: false,
            takes_reports: Some(are_ringkeepers),
            silent_for: None,
        });
        evidence
            .unanswered
            .extend(are_ringkeepers.then_some((id, Unanswered { for_ms: 1000, last_report: None })));
    }
    EnsembleView::of(evidence, false)
}

fn topics(view: &EnsembleView) -> Vec<(i64, &str)> {
    view.verdict.problems.iter().map(|problem| (problem.member, &*problem.topic)).collect()
}

#[test]
fn a_leader_that_another_member_hears_is_not_called_silent() {
    let view = view([(1, follower(1, 3, 4000)), (2, follower(1, 3, 0))], true);
    assert_eq!(topics(&view), [(1, "cut off"), (3, "no report")]);
    assert_eq!(view.verdict.health, Health::Degraded);
}

#[test]
fn a_deposed_leader_learns_of_its_successor_from_the_reports() {
    let view = view([(1, leader(1, 1, &[])), (2, follower(2, 3, 0)), (3, leader(2, 3, &[2]))], true);
    assert_eq!((view.leader, topics(&view)), (Some(3), vec![(1, "old leader")]));
}

#[test]
fn only_a_leader_can_vouch_for_a_zookeeper_follower() {
    assert_eq!(view([(1, follower(1, 3, 0))], false).verdict.health, Health::Unknown);
    assert_eq!(view([(1, leader(1, 1, &[2, 3]))], false).verdict.health, Health::Healthy);
    assert_eq!(topics(&view([(1, leader(1, 1, &[2]))], false)), [(3, "silent")]);
}

#[test]
fn the_leader_says_why_a_followers_write_has_no_commit() {
    let waiting = Report { open_write: Some((WriteStage::Quorum, 6_000_000)), ..follower(1, 3, 0) };
    let holding = Report { open_write: Some((WriteStage::Log, 5_900_000)), ..leader(1, 3, &[1, 2]) };
    let view = view([(1, waiting), (2, follower(1, 3, 0)), (3, holding)], true);
    let text = "The oldest open write has waited 6.0 s on server 3, for the disk of dataLogDir.";
    assert_eq!(view.verdict.summary, format!("Writes have stopped. {text}"));
}

#[test]
fn a_busy_leader_is_not_blamed_for_the_write_of_a_follower_that_is_cut_off() {
    let waiting = Report { open_write: Some((WriteStage::Quorum, 6_000_000)), ..follower(1, 3, 6000) };
    let busy = Report { open_write: Some((WriteStage::Log, 300)), ..leader(1, 3, &[1, 2]) };
    let view = view([(1, waiting), (2, follower(1, 3, 0)), (3, busy)], true);
    assert_eq!(topics(&view), [(1, "cut off"), (1, "slow write")]);
    assert_eq!(view.verdict.health, Health::Degraded);
}

#[test]
fn a_page_has_an_address_only_if_another_machine_can_open_it() {
    let url = |bound: &str, has_tls| {
        let report = Report { page: Some((bound.parse().unwrap(), has_tls)), ..leader(1, 1, &[2, 3]) };
        view([(1, report)], false).members.remove(0).page
    };
    assert_eq!(url("[::]:8080", true).unwrap(), "https://zk1:8080/");
    assert_eq!(url("[fd00::1]:81", false).unwrap(), "http://[fd00::1]:81/");
    assert_eq!(url("127.0.0.1:8080", false), None);
}
