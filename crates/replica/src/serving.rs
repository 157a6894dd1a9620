//! Whether this server serves its clients, and what it knows of its leader.

use proto::ServerId;
use proto::time::Moment;
use state::messages::{SUSPENSION_LIMIT, ServingState};

use crate::clients::move_cxid;

pub(crate) struct Serving {
    state: ServingState,
    /// A leader that serves no clients is `Down`, and has a leader all the same.
    has_leader: bool,
    /// When the leader last had a quorum, as far as we know. `NEVER` without a leader.
    confirmed_at: Moment,
    /// The id that the leader puts in the txn for a session's move to us, if that is known.
    seen_as: Option<ServerId>,
}

impl Serving {
    pub fn new(id: ServerId) -> Self {
        Self { state: ServingState::Down, has_leader: false, confirmed_at: Moment::NEVER, seen_as: Some(id) }
    }

    pub fn state(&self) -> ServingState {
        self.state
    }

    /// Returns whether the state is new.
    pub fn enter(&mut self, state: ServingState) -> bool {
        std::mem::replace(&mut self.state, state) != state
    }

    pub fn is_suspended(&self) -> bool {
        matches!(self.state, ServingState::Suspended { .. })
    }

    pub fn suspension_ends_at(&self) -> Moment {
        match self.state {
            ServingState::Suspended { since } => since + SUSPENSION_LIMIT,
            _ => Moment::NEVER,
        }
    }

    pub fn has_leader(&self) -> bool {
        self.has_leader
    }

    pub fn on_leader_found(&mut self, seen_as: Option<ServerId>) {
        self.has_leader = true;
        self.seen_as = seen_as;
    }

    pub fn on_leader_lost(&mut self) {
        self.has_leader = false;
    }

    /// Whether anyone will be told of the txns that are applied now.
    pub fn has_clients_to_notify(&self) -> bool {
        self.has_leader || self.is_suspended()
    }

    /// `None` unless clients are served.
    pub fn confirmed_at(&self) -> Option<Moment> {
        (self.state == ServingState::Serving).then_some(self.confirmed_at)
    }

    pub fn set_confirmed_at(&mut self, at: Moment) {
        self.confirmed_at = at;
    }

    /// Whether a txn that records a session's move may have moved it here.
    pub fn is_move_to_us(&self, cxid: i32) -> bool {
        self.seen_as.is_none_or(|server| cxid == move_cxid(server))
    }
}
