//! Why a member stays out, and what its operator can do, in one line.

use crate::election::eligibility::Eligibility;
use crate::peer_state::PeerState;

const GIVE_WAY: &str = "stop this member, run `ringkeeper repair refill --config <zoo.cfg>` and start it";

fn describe_dispute() -> String {
    format!(
        "this member's tree differs from its leader's, and too few members are up to show which is right. Start the \
         others. To take the leader's tree anyway, {GIVE_WAY}"
    )
}

pub(crate) fn describe_absence(peer: &PeerState, eligibility: &Eligibility) -> Option<String> {
    let ours = peer.history.member_state();
    if let Some(conflict) = peer.history.conflict() {
        return Some(format!(
            "{conflict}. This member keeps its files, of {} up to zxid {}, and stays out. To give up those writes, \
             {GIVE_WAY}. To keep them, do that on the other members instead",
            ours.history, ours.last
        ));
    }
    if let Some((id, theirs)) = eligibility.foreign().first_key_value() {
        return Some(format!(
            "this member holds {} up to zxid {}, but server {id} holds {} up to {}, and the two never mix. To take the \
             others' history, {GIVE_WAY}. To keep this one, do that on the others instead",
            ours.history, ours.last, theirs.history, theirs.last
        ));
    }
    let unheard =
        Vec::from_iter(eligibility.unheard(peer).iter().map(|id| format!("server {id}"))).join(" and ");
    let start = if unheard.is_empty() { String::new() } else { format!(" Start {unheard}.") };
    match peer.history.loss() {
        Some(loss) => Some(format!(
            "this member may lack acknowledged writes: {}. It waits for a quorum of sound members, or for their logs, to \
             refill it.{start} If a disk is only missing, put it back and restart. As a last resort, stop this member and \
             run `ringkeeper repair overrule --config <zoo.cfg>`, which may lose acknowledged writes",
            loss.cause
        )),
        None if peer.history.is_disputed() => Some(describe_dispute()),
        None => eligibility.awaits_restored_quorum(peer).then(|| {
            format!(
                "this member holds {}, and waits for a quorum that was restored from the same backup.{start} To join an \
                 ensemble that still has its data instead, {GIVE_WAY}",
                ours.history
            )
        }),
    }
}
