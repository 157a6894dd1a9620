//! What comes next in a change of membership, given how the ensemble is now.
//!
//! A joiner is first an observer, on which no quorum rests. It gets a vote only once it is in sync.

use anyhow::{Result, bail, ensure};
use proto::ServerId;
use proto::membership::{Member, Membership, PeerType};
use proto::write::Reconfig;

use super::roster::{MemberState, Roster};

pub(super) const ENABLE_RECONFIG: &str = "reconfigEnabled is off. Set reconfigEnabled=true in the zoo.cfg of \
    every member, restart the members one at a time, and run this again";

#[derive(Clone)]
pub enum MemberChange {
    /// The line's role is the one that the server is to end with, at least.
    Add(Member),
    Promote(ServerId),
    Remove(ServerId),
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Done,
    /// For what the text says, as long as the user allows.
    Wait(String),
    /// A refusal, unless the ensemble recovers within a moment.
    Unsafe(String),
    Join(Member),
    Leave(ServerId),
    /// Leaders count no observer towards a new quorum. Removed, it follows, and can then be added.
    Rejoin(Member),
}

/// A line that names no role is an observer's.
pub fn parse_line(text: &str) -> Result<Member, String> {
    const FORM: &str = "expected one line such as 'server.4=zk4:2888:3888;2181', in quotes";
    let line = text.trim().split_once('=').filter(|(key, _)| key.starts_with("server.")).ok_or(FORM)?;
    let parsed = Membership::from_properties([line]).map_err(|error| error.to_string())?;
    let mut member = parsed.members().next().ok_or(FORM)?.clone();
    if !line.1.to_lowercase().contains(":participant") {
        member.role = PeerType::Observer;
    }
    if member.addresses.iter().any(|peer| peer.quorum.ip().is_some_and(|ip| ip.is_unspecified())) {
        return Err("the other members cannot dial a wildcard address; name the server's host".into());
    }
    if member.id.0 < 0 {
        return Err("a server's id may not be negative".into());
    }
    Ok(member)
}

impl MemberChange {
    pub(super) fn id(&self) -> ServerId {
        match self {
            Self::Add(member) => member.id,
            Self::Promote(id) | Self::Remove(id) => *id,
        }
    }

    pub(super) fn next_step(&self, roster: &Roster) -> Result<Step> {
        let id = self.id();
        if roster.leader.is_none() {
            let asked = roster.asked;
            return Ok(Step::Unsafe(format!(
                "server {asked} has no leader, and a change needs a quorum; `ringkeeper status` says who is missing"
            )));
        }
        let step = match (self, roster.membership.member(id)) {
            (Self::Add(wanted), None) => first_step(wanted, roster)?,
            (Self::Add(wanted), Some(member)) => {
                ensure!(
                    has_addresses_of(member, wanted),
                    "server {id} is a member already, at other addresses: server.{id}={member}. Choose another id, or remove it first"
                );
                await_or_promote(&with_role(wanted, member.role), wanted.is_voter(), roster)
            }
            (Self::Promote(_), Some(member)) => await_or_promote(member, true, roster),
            (Self::Promote(_), None) => bail!("server {id} is not a member; `ringkeeper member add` adds it"),
            (Self::Remove(_), Some(_)) => Step::Leave(id),
            (Self::Remove(_), None) => Step::Done,
        };
        check(step, roster)
    }
}

fn has_addresses_of(member: &Member, wanted: &Member) -> bool {
    // A line in zoo.cfg may leave its client ports to other keys.
    let is_same = |stated: &Option<_>, given| stated.is_none() || stated == given;
    member.addresses == wanted.addresses
        && is_same(&member.client, &wanted.client)
        && is_same(&member.secure_client, &wanted.secure_client)
}

fn first_step(wanted: &Member, roster: &Roster) -> Result<Step> {
    if let Some(other) = roster.membership.members().find(|other| shares_a_port(wanted, other)) {
        bail!("server {} has one of those addresses already: server.{0}={other}", other.id);
    }
    ensure!(
        has_client_port(wanted) || !roster.membership.members().all(has_client_port),
        "the line needs a client port, as in ';2181'. Quote it, or the shell cuts it at the ;"
    );
    let acknowledges = |id| roster.state(id).acknowledges();
    let votes_at_once =
        wanted.is_voter() && acknowledges(wanted.id) && roster.membership.is_quorum(acknowledges);
    Ok(Step::Join(if votes_at_once { wanted.clone() } else { with_role(wanted, PeerType::Observer) }))
}

fn has_client_port(member: &Member) -> bool {
    member.client.is_some() || member.secure_client.is_some()
}

fn shares_a_port(one: &Member, other: &Member) -> bool {
    let ports = |member: &Member| {
        Vec::from_iter(member.addresses.iter().flat_map(|peer| [peer.quorum.clone(), peer.election.clone()]))
    };
    one.clashes_with(other) || ports(one).iter().any(|port| ports(other).contains(port))
}

fn with_role(member: &Member, role: PeerType) -> Member {
    Member { role, ..member.clone() }
}

fn await_or_promote(member: &Member, is_to_vote: bool, roster: &Roster) -> Step {
    let (id, state) = (member.id, roster.state(member.id));
    let has_its_role = if member.is_voter() { state.acknowledges() } else { state == MemberState::Observer };
    if !has_its_role {
        let role = if member.is_voter() { "a voter" } else { "an observer" };
        return Step::Wait(format!("server {id} is listed as {role}, but is not in sync (it is {state})"));
    }
    if member.is_voter() || !is_to_vote {
        return Step::Done;
    }
    Step::Join(with_role(member, PeerType::Participant))
}

impl Step {
    /// The request that takes this step, unless the membership is no longer `now`.
    pub(super) fn request(&self, now: &Membership) -> Option<Reconfig<'static>> {
        let line = |member: &Member| format!("server.{}={member}", member.id);
        let mut request =
            Reconfig { joining: None, leaving: None, new_members: None, from_version: now.version.0 };
        match self {
            Self::Join(member) if has_client_port(member) => request.joining = Some(line(member).into()),
            // Leaders take a line without a client port only as a part of a whole membership.
            Self::Join(member) => {
                let all = now.members().filter(|other| other.id != member.id).chain([member]);
                request.new_members = Some(Vec::from_iter(all.map(line)).join(",").into());
            }
            Self::Leave(id) | Self::Rejoin(Member { id, .. }) => {
                request.leaving = Some(id.to_string().into())
            }
            Self::Done | Self::Wait(_) | Self::Unsafe(_) => return None,
        }
        Some(request)
    }
}

fn check(step: Step, roster: &Roster) -> Result<Step> {
    let now = &roster.membership;
    let Some(request) = step.request(now) else { return Ok(step) };
    ensure!(roster.reconfig_enabled, ENABLE_RECONFIG);
    ensure!(
        !now.has_groups(),
        "this ensemble has groups or weights, which must be given whole: use `reconfig -file` in `ringkeeper shell`"
    );
    let Ok(next) = now.reconfigured(&request, now.version, false, true) else {
        match step {
            Step::Leave(id) => bail!("server {id} is the only voter; add and promote another first"),
            _ => bail!("the membership would be too large, or have one address twice"),
        }
    };
    // The members give no reports to an outsider. An observer needs only the quorum that any write needs.
    if now.member(roster.asked).is_none() && matches!(&step, Step::Join(member) if !member.is_voter()) {
        return Ok(step);
    }
    let acknowledges = |id| roster.state(id).acknowledges();
    if !now.is_quorum(acknowledges) {
        return Ok(Step::Unsafe(format!("too few voters are in sync for a change: {}", count(now, roster))));
    }
    Ok(match step {
        step if next.is_quorum(acknowledges) => step,
        Step::Join(member) if next.is_quorum(|id| id == member.id || acknowledges(id)) => {
            Step::Rejoin(member)
        }
        _ => Step::Unsafe(format!(
            "the ensemble would lose its quorum: {}. Bring back or remove those first",
            count(&next, roster)
        )),
    })
}

fn count(membership: &Membership, roster: &Roster) -> String {
    let voters = membership.voters().count();
    let missing = membership.voters().filter(|&id| !roster.state(id).is_in_sync());
    let missing = Vec::from_iter(missing.map(|id| format!("server {id} is {}", roster.state(id))));
    format!("{} of {voters} voters must be in sync, and {}", voters / 2 + 1, missing.join(", and "))
}

#[cfg(test)]
mod tests {
    use MemberState::*;

    use super::*;

    fn line(id: i64, role: &str) -> Member {
        parse_line(&format!("server.{id}=zk{id}:2888:3888{role};2181")).unwrap()
    }

    /// The servers are numbered from 1, and those that observe are observers.
    fn step(change: MemberChange, states: &[MemberState]) -> Result<Step> {
        let states = (1..).map(ServerId).zip(states.iter().copied());
        let role = |state| if state == Observer { "" } else { ":participant" };
        let text = states.clone().map(|(id, state)| format!("server.{id}={}\n", line(id.0, role(state))));
        change.next_step(&Roster {
            membership: Membership::parse(&text.collect::<String>()).unwrap(),
            asked: ServerId(1),
            leader: Some(ServerId(1)),
            reconfig_enabled: true,
            states: states.collect(),
        })
    }

    #[test]
    fn a_voter_goes_only_if_the_rest_make_a_quorum() {
        let remove = |id, states: &[_]| step(MemberChange::Remove(ServerId(id)), states);
        assert_eq!(remove(3, &[Leader, Follower, Absent]).unwrap(), Step::Leave(ServerId(3)));
        for state in [Absent, Stalled, Syncing, Unknown] {
            let refusal = remove(2, &[Leader, Follower, state]).unwrap();
            assert!(matches!(refusal, Step::Unsafe(reason) if reason.contains("server 3 is")));
        }
        assert!(remove(1, &[Leader, Observer]).is_err());
        assert_eq!(remove(9, &[Leader]).unwrap(), Step::Done);
    }

    #[test]
    fn a_joiner_observes_first_and_adding_it_again_takes_no_vote_away() {
        let voter = || MemberChange::Add(line(4, ":participant"));
        assert_eq!(step(voter(), &[Leader, Follower, Follower]).unwrap(), Step::Join(line(4, "")));
        let promotion = step(voter(), &[Leader, Follower, Follower, Observer]).unwrap();
        assert_eq!(promotion, Step::Join(line(4, ":participant")));
        let again = step(MemberChange::Add(line(4, "")), &[Leader, Follower, Follower, Follower]);
        assert_eq!(again.unwrap(), Step::Done);
    }

    #[test]
    fn an_observer_that_the_new_quorum_needs_rejoins() {
        let promotion = step(MemberChange::Promote(ServerId(2)), &[Leader, Observer]).unwrap();
        assert_eq!(promotion, Step::Rejoin(line(2, ":participant")));
    }
}
