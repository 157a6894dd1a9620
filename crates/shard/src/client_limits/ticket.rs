//! One request's turn at the rates that apply to it.

use std::sync::Arc;

use proto::time::Moment;

use super::account::Account;
use super::cost::{Cost, RequestCost};
use super::rate::Rate;

/// How much of a request has arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Received {
    #[default]
    Nothing,
    Start,
    Whole,
}

/// What it has booked is given back if it is dropped unused, so clients that leave delay nobody.
#[derive(Default)]
pub struct Ticket {
    booked: Vec<(Arc<Account>, Cost)>,
    pub booked_for: Received,
    pub due_at: Moment,
    /// The request has been counted as slowed.
    pub has_waited: bool,
}

impl Ticket {
    /// Books what is not booked yet. Returns the account that makes the request wait longest, if any does.
    pub fn book<'a>(
        &mut self,
        accounts: &'a [Arc<Account>],
        request: &RequestCost<'_>,
        now: Moment,
    ) -> Option<&'a Account> {
        let mut slowest = None;
        for account in accounts.iter().filter(|it| it.has_rate()) {
            let whole = request.to(&account.limit.subject);
            let earlier = self.booked.iter().filter(|(booked, _)| Arc::ptr_eq(booked, account));
            let cost = earlier.fold(whole, |left, (_, booked)| Cost {
                requests: left.requests.saturating_sub(booked.requests),
                bytes: left.bytes.saturating_sub(booked.bytes),
            });
            if cost == Cost::default() {
                continue;
            }
            for (rate, amount) in [(&account.requests, cost.requests), (&account.bytes, cost.bytes)] {
                let Some(rate) = rate.as_ref().filter(|_| amount > 0) else { continue };
                let due_at = rate.book(amount, now);
                if due_at > self.due_at.max(now) {
                    self.due_at = due_at;
                    slowest = Some(&**account);
                }
            }
            self.booked.push((account.clone(), cost));
        }
        slowest
    }

    /// Its turn comes sooner if earlier bookings have been given back.
    pub fn is_due(&mut self, now: Moment) -> bool {
        if now < self.due_at {
            let rates = self.booked.iter().flat_map(|(account, _)| account.rates());
            self.due_at = self.due_at.min(rates.map(Rate::booked_until).max().unwrap_or(now));
        }
        self.due_at <= now
    }

    /// The request has been taken, and the ticket is free for the next.
    pub fn spend(&mut self) {
        self.booked.clear();
        self.booked_for = Received::Nothing;
        self.has_waited = false;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        for (account, cost) in &self.booked {
            account.requests.iter().for_each(|rate| rate.cancel(cost.requests));
            account.bytes.iter().for_each(|rate| rate.cancel(cost.bytes));
        }
    }
}
