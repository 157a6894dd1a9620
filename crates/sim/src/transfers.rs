//! The balancer: now and then it transfers a connection to another shard, a step at a time.

use state::messages::ConnId;

use crate::event_queue::Event;
use crate::ids::ServerIndex;
use crate::layout::SHARDS;
use crate::model::server::ClientSocket;
use crate::model::transfer::{Step, Transfer};
use crate::server::WAKE_LATENCY;
use crate::sim::Sim;

const OFFER_TRIES: u8 = 20;

impl Sim {
    pub fn maybe_transfer(&mut self, node: ServerIndex, from: ConnId) {
        if self.has_balancer && self.transfer.is_none() && self.one_in(4) {
            self.plan_step(Transfer { node, life: self.servers[node].starts, from, next: Step::Begin });
        }
    }

    fn plan_step(&mut self, transfer: Transfer) {
        let at = self.servers[transfer.node].paused_until.max(self.events.now + self.delay(2 * WAKE_LATENCY));
        self.events.at(at, Event::Transfer);
        self.transfer = Some(transfer);
    }

    pub fn on_transfer_step(&mut self) {
        let Transfer { node, life, from, next } = self.transfer.take().expect("a step was planned");
        if self.servers[node].starts != life || !self.is_running(node) {
            return;
        }
        let is_paused = self.servers[node].paused_until > self.events.now;
        if let Some(next) = if is_paused { Some(next) } else { self.take_step(node, from, next) } {
            self.plan_step(Transfer { node, life, from, next });
        }
    }

    fn take_step(&mut self, node: ServerIndex, from: ConnId, step: Step) -> Option<Step> {
        let now = self.events.time().now;
        let is_at_taker = matches!(step, Step::Expect(_) | Step::Finish { .. });
        let index = (usize::from(from.shard) + usize::from(is_at_taker)) % SHARDS;
        self.wake_shard_soon(node, index);
        let thread = &mut self.process(node).shards[index];
        thread.catch_up(now);
        Some(match step {
            Step::Begin => {
                thread.shard.begin_transfer(from).then_some(Step::Offer { tries_left: OFFER_TRIES })?
            }
            Step::Offer { tries_left: 0 } => Step::Release { to: None },
            Step::Offer { tries_left } => {
                thread.shard.offer(from).map_or(Step::Offer { tries_left: tries_left - 1 }, Step::Expect)
            }
            Step::Expect(offer) => {
                let to = thread.shard.expect(offer, now);
                thread
                    .sockets
                    .extend(to.map(|to| (to, ClientSocket { is_expected: true, ..Default::default() })));
                Step::Release { to }
            }
            Step::Release { to } => {
                let released = thread.shard.release(from, to.is_some(), now);
                let to = to?;
                if released.is_some() {
                    let socket = thread.sockets.remove(&from).expect("it was open");
                    self.process(node).shards[usize::from(to.shard)]
                        .sockets
                        .insert(to, ClientSocket { is_expected: true, ..socket });
                    self.owner_of(node, from)
                        .into_iter()
                        .for_each(|client| self.clients[client].conn().id = to);
                }
                Step::Finish { to, released }
            }
            Step::Finish { to, released: Some(released) } => {
                thread.shard.adopt(to, released, now);
                thread.sockets.get_mut(&to).expect("it is expected").is_expected = false;
                return None;
            }
            Step::Finish { to, released: None } => {
                thread.shard.stop_expecting(to);
                thread.sockets.remove(&to);
                return None;
            }
        })
    }
}
