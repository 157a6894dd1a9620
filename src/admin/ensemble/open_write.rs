//! The oldest unfinished write in the whole ensemble, and what it waits for. A sync takes the same way, and counts too.

use serde::Serialize;

use super::evidence::Evidence;
use super::members::MemberView;
use super::report::Role;
use super::words::{servers, span};
use crate::runtime::sequencer_io::WriteStage;

#[derive(Clone, Debug, Serialize)]
pub struct OpenWriteView {
    /// The member that holds it.
    pub member: i64,
    pub stage: WriteStage,
    pub age_us: u64,
    pub text: String,
}

pub(super) fn oldest(evidence: &Evidence, members: &[MemberView]) -> Option<OpenWriteView> {
    let writes = evidence.reports.iter().filter_map(|(&id, report)| Some((id, report.open_write?)));
    let (mut member, (mut stage, age_us)) = writes.max_by_key(|&(_, (_, age_us))| age_us)?;
    // A follower knows only that no answer has come. A leader that has waited about as long knows why.
    if matches!(stage, WriteStage::Forward | WriteStage::Quorum)
        && let Some(leader) = evidence.leader()
        && let Some((held, held_us)) = evidence.leaders_report().and_then(|report| report.open_write)
        && held_us >= age_us / 2
    {
        (member, stage) = (leader, held);
    }
    let cause = match stage {
        WriteStage::Election => "for a leader to be elected".into(),
        WriteStage::Queue => "behind other writes".into(),
        WriteStage::Forward => match evidence.reports[&member].leader {
            Some(leader) => format!("for the leader, server {leader}, to take it up"),
            None => "for the leader to take it up".into(),
        },
        WriteStage::Log => "for the disk of dataLogDir".into(),
        WriteStage::Quorum if evidence.leader() != Some(member) => "for the leader's commit".into(),
        WriteStage::Quorum => match &owing_voters(evidence, members)[..] {
            [] => "for a quorum".into(),
            owing => format!("for a quorum, which lacks {}", servers(owing)),
        },
        WriteStage::Apply => "to be applied to the tree".into(),
    };
    let (name, age) = (evidence.name(member), span(age_us / 1000));
    let text = format!("The oldest open write has waited {age} on {name}, {cause}.");
    Some(OpenWriteView { member, stage, age_us, text })
}

fn owing_voters(evidence: &Evidence, members: &[MemberView]) -> Vec<i64> {
    let Some(leader) = evidence.leaders_report() else { return Vec::new() };
    let owes = |id| leader.link_to(id).is_none_or(|link| link.role != Role::Follower || link.lag > Some(0));
    let followers = members.iter().filter(|member| member.is_voter && Some(member.id) != leader.leader);
    followers.map(|member| member.id).filter(|&id| owes(id)).collect()
}
