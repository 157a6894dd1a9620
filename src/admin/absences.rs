//! When this server last lost each other member, and when the member returned. A leader notices every
//! absence. A follower notices the leader's, and that of a member whose process ends.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Mutex;

use proto::ServerId;
use proto::time::{Millis, Moment};
use replica::status::{ContactStatus, Status};
use serde::{Deserialize, Serialize};

use crate::host::clock;

/// Ten heartbeats.
const SILENCE: Millis = Millis(1000);
/// Longer than the gap between two observations.
const LATELY: Millis = Millis(2000);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Absence {
    pub lost_ms_ago: u64,
    /// `None` while the absence lasts.
    pub returned_ms_ago: Option<u64>,
}

#[derive(Clone, Copy)]
enum Presence {
    NeverLost,
    Lost { at: Moment },
    Returned { lost_at: Moment, at: Moment },
}

#[derive(Default)]
struct Observations {
    /// A member that has not been seen since this server started has no entry.
    all: BTreeMap<ServerId, Presence>,
    last_at: Moment,
    /// After a stall of its own, this server has yet to read what the others have sent.
    blameless_until: Moment,
}

#[derive(Default)]
pub(super) struct Absences(Mutex<Observations>);

enum Sign {
    Present,
    AbsentFor(Millis),
}

impl Absences {
    pub fn observe(&self, status: &Status, tick: Millis) {
        let now = clock::now();
        let Observations { all, last_at, blameless_until } =
            &mut *self.0.lock().expect("a panic ends the process");
        if now > mem::replace(last_at, now) + LATELY {
            *blameless_until = now + SILENCE;
        }
        all.retain(|&id, _| status.contacts.iter().any(|contact| contact.id == id));
        for contact in &status.contacts {
            let presence = match (all.get(&contact.id), sign_of(status, contact, tick)) {
                (None, Some(Sign::Present)) => Presence::NeverLost,
                (Some(&Presence::Lost { at }), Some(Sign::Present)) => {
                    Presence::Returned { lost_at: at, at: now }
                }
                (Some(Presence::NeverLost | Presence::Returned { .. }), Some(Sign::AbsentFor(span)))
                    if now >= *blameless_until =>
                {
                    Presence::Lost { at: now - span }
                }
                _ => continue,
            };
            all.insert(contact.id, presence);
        }
    }

    pub fn latest(&self) -> BTreeMap<i64, Absence> {
        let now = clock::now();
        let absence = |(id, presence): (&ServerId, &Presence)| {
            let (lost_at, returned_at) = match *presence {
                Presence::NeverLost => return None,
                Presence::Lost { at } => (at, None),
                Presence::Returned { lost_at, at } => (lost_at, Some(at)),
            };
            let returned_ms_ago = returned_at.map(|at| (now - at).0);
            Some((id.0, Absence { lost_ms_ago: (now - lost_at).0, returned_ms_ago }))
        };
        self.0.lock().expect("a panic ends the process").all.iter().filter_map(absence).collect()
    }
}

/// Whether that is too long for a member that exchanges pings with this server. ZooKeeper's come twice a tick.
pub(super) fn is_silent(status: &Status, id: ServerId, silent_for: Millis, tick: Millis) -> bool {
    let has_heartbeats =
        status.contacts.iter().any(|contact| contact.id == id && contact.takes_reports == Some(true));
    silent_for >= if has_heartbeats { SILENCE } else { SILENCE.max(tick) }
}

pub(super) fn has_spoken_lately(contact: &ContactStatus) -> bool {
    contact.silent_for.is_some_and(|silent_for| silent_for < LATELY)
}

fn sign_of(status: &Status, contact: &ContactStatus, tick: Millis) -> Option<Sign> {
    let learners = status.leading.iter().flat_map(|leading| &leading.learners);
    let learner = learners.chain(&status.observers).find(|learner| learner.id == contact.id);
    let as_leader = status.leader_silent_for.filter(|_| status.leader == Some(contact.id));
    match learner.map(|learner| learner.silent_for).or(as_leader) {
        Some(span) if is_silent(status, contact.id, span, tick) => Some(Sign::AbsentFor(span)),
        Some(_) => Some(Sign::Present),
        None if contact.is_closed || status.leading.is_some() && contact.is_voter => {
            Some(Sign::AbsentFor(Millis::ZERO))
        }
        None => has_spoken_lately(contact).then_some(Sign::Present),
    }
}
