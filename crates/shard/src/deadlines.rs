//! When connections are closed if they are still in their present states. Each has at most one deadline.

use std::collections::BTreeSet;

use proto::time::Moment;
use state::messages::ConnId;

/// A connection's part in [`Deadlines`].
#[derive(Default)]
pub struct OwnDeadline(Option<Moment>);

#[derive(Default)]
pub struct Deadlines(BTreeSet<(Moment, ConnId)>);

impl Deadlines {
    pub fn set(&mut self, id: ConnId, own: &mut OwnDeadline, deadline: Option<Moment>) {
        if let Some(old) = std::mem::replace(&mut own.0, deadline) {
            self.0.remove(&(old, id));
        }
        self.0.extend(deadline.map(|at| (at, id)));
    }

    pub fn connections(&self) -> impl Iterator<Item = ConnId> {
        self.0.iter().map(|&(_, id)| id)
    }

    pub fn earliest(&self) -> Option<Moment> {
        self.0.first().map(|&(at, _)| at)
    }

    /// A connection whose deadline has passed. It stays so until it is given another, or none.
    pub fn overdue(&self, now: Moment) -> Option<ConnId> {
        self.0.first().filter(|&&(at, _)| at <= now).map(|&(_, id)| id)
    }
}
