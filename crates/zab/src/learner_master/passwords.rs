//! Spreading the policy for session passwords: from the leader to its learners, and on to their observers.

use proto::Zxid;
use proto::quorum::{Kind, put_packet};
use proto::time::Millis;
use state::session::PasswordMessage;

use crate::application::Ledger;
use crate::learner_master::learner_handler::{Feed, Stage};
use crate::learner_master::master::Learners;
use crate::links::LinkId;
use crate::peer_state::peer::Seat;

/// The leader does not miss an absent observer as it does a voter, so it remembers a ZooKeeper this long.
const OBSERVER_MEMORY: Millis = Millis(20 * 60 * 1000);

pub(crate) fn send(out: &mut Vec<u8>, message: &PasswordMessage) {
    put_packet(out, Kind::Passwords, Zxid::ZERO, |out| message.encode(out));
}

/// For an established leader. Passwords are secret only while every server can check them.
#[inline]
pub(crate) fn decide(seat: &Seat, learners: &Learners, ledger: &mut dyn Ledger) {
    let ((passwords, tree), epoch) = (ledger.passwords(), seat.current_epoch);
    passwords.grant_wanted(epoch, tree);
    if !learners.feeds.iter().all(Feed::is_extended) {
        passwords.make_public(epoch, tree);
    } else if !passwords.are_secret() && passwords.is_stored() {
        let version = passwords.policy().version;
        let has_stored = |id| {
            id == seat.id() || learners.follower(id).is_some_and(|feed| feed.passwords_stored == version)
        };
        if seat.members.voters().all(has_stored) && seat.next_members.is_none() {
            passwords.make_secret(epoch, tree);
        }
    }
}

/// Tells the learners what they lack. The policy goes ahead of UPTODATE, and of any later commit.
#[inline]
pub(crate) fn spread(
    seat: &mut Seat,
    learners: &mut Learners,
    upstream: Option<LinkId>,
    ledger: &mut dyn Ledger,
) {
    let (passwords, _) = ledger.passwords();
    let (policy, news) = (passwords.policy(), passwords.take_news());
    for feed in &mut learners.feeds {
        if !feed.is_extended() {
            if feed.info.is_observer && !passwords.has_configured_secret() {
                passwords.want_public_for(OBSERVER_MEMORY);
            }
        } else if feed.stage >= Stage::Synced {
            let is_told = feed.passwords_sent.replace(policy.version) == Some(policy.version);
            let everything = if is_told { Vec::new() } else { passwords.describe() };
            everything.iter().chain(&news).for_each(|message| send(seat.links.output(feed.link), message));
        }
    }
    if let Some(upstream) = upstream {
        news.iter()
            .chain(&passwords.take_wanted())
            .for_each(|message| send(seat.links.output(upstream), message));
    }
}
