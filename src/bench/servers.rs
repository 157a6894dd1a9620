//! Spreading the sessions over the servers, and noting each server that does not take its share.

use super::plan::{BenchPlan, connect};
use crate::client::{Error, Host, ZkClient};

pub(super) struct ServerShares(Vec<ServerShare>);

struct ServerShare {
    host: Host,
    sessions: usize,
    /// Why it gets no more sessions.
    failure: Option<String>,
}

impl ServerShare {
    fn connect(&mut self, plan: &BenchPlan) -> Result<ZkClient, Error> {
        let client = plan.client.with_servers(self.host.clone().into());
        let alone = BenchPlan { client, ..plan.clone() };
        connect(&alone, 0).inspect_err(|error| self.failure = Some(alone.client.explain_failure(error)))
    }
}

impl ServerShares {
    /// Tries each of several servers, since there may be fewer sessions than servers.
    pub fn probe(plan: &BenchPlan) -> Self {
        let share = |host: &Host| ServerShare { host: host.clone(), sessions: 0, failure: None };
        let mut shares = Vec::from_iter(plan.client.servers.starting_at(0).map(share));
        if shares.len() > 1 {
            // `connect` keeps the failure, and a session that cannot be closed expires.
            shares.iter_mut().for_each(|share| drop(share.connect(plan).and_then(ZkClient::close)));
        }
        Self(shares)
    }

    pub fn first_usable(&self) -> usize {
        self.0.iter().position(|share| share.failure.is_none()).unwrap_or(0)
    }

    /// Opens the session with this `number`, on the servers in turn.
    pub fn connect(&mut self, plan: &BenchPlan, number: usize) -> Result<ZkClient, Error> {
        let mut usable = Vec::from_iter(self.0.iter_mut().filter(|share| share.failure.is_none()));
        let first = number % usable.len().max(1);
        usable.rotate_left(first);
        let mut outcome = Err(Error::Closed);
        for share in usable {
            outcome = outcome.or_else(|_| share.connect(plan).inspect(|_| share.sessions += 1));
        }
        outcome
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|ServerShare { host, sessions, failure }| {
            let cause = failure.as_ref()?;
            Some(match sessions {
                0 => format!("{host} was left out, so these figures are for the other servers: {cause}"),
                _ => format!("{host} took only {sessions} connections, so the load was uneven: {cause}"),
            })
        })
    }
}
