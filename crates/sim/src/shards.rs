//! Rounds of the real shards, with the simulator as their sockets and their bus.

use std::rc::Rc;

use proto::time::Moment;
use shard::Next;
use state::messages::{Batch, ConnId};
use state::tree::LookupHint;

use crate::event_queue::{Event, MS, Micros};
use crate::ids::{ServerIndex, id_of};
use crate::layout::{SHARDS, TICK};
use crate::model::server::{ClientSocket, ShardThread};
use crate::server::WAKE_LATENCY;
use crate::sim::Sim;

/// What one round sent on one connection.
struct Sent {
    conn: ConnId,
    bytes: Vec<u8>,
    is_closed: bool,
}

impl Sim {
    pub fn publish(&mut self, node: ServerIndex, batch: Batch) {
        self.check_batch(node, &batch);
        let batch = Rc::new(batch);
        for index in 0..SHARDS {
            self.process(node).shards[index].batches.push(batch.clone());
            self.wake_shard_soon(node, index);
        }
    }

    /// The shard is woken to look at it. `None` if the shard has forgotten the connection.
    pub fn client_socket(&mut self, node: ServerIndex, conn: ConnId) -> Option<&mut ClientSocket> {
        self.wake_shard_soon(node, conn.shard.into());
        self.servers[node].process.as_mut()?.shards[usize::from(conn.shard)].sockets.get_mut(&conn)
    }

    pub fn accept_client(&mut self, node: ServerIndex) -> ConnId {
        let now = self.events.time().now;
        let index = self.random.usize(..SHARDS);
        let thread = &mut self.process(node).shards[index];
        let conn = thread.shard.open(([127, 0, 0, 1], 4000).into(), 0, now);
        thread.sockets.insert(conn, ClientSocket::default());
        conn
    }

    pub fn wake_shard_soon(&mut self, node: ServerIndex, index: usize) {
        let delay = self.delay(WAKE_LATENCY);
        self.wake_shard_by(node, index, self.events.now + delay);
    }

    fn wake_shard_by(&mut self, node: ServerIndex, index: usize, time: Micros) {
        let server = &mut self.servers[node];
        let time = time.max(server.paused_until);
        if let Some(process) = server.process.as_mut().filter(|process| time < process.shards[index].wake_at)
        {
            process.shards[index].wake_at = time;
            self.events.at(time, Event::Round(node, index));
        }
    }

    pub fn on_round(&mut self, node: ServerIndex, index: usize) {
        let server = &mut self.servers[node];
        let Some(process) =
            server.process.as_mut().filter(|process| process.shards[index].wake_at == self.events.now)
        else {
            return;
        };
        process.shards[index].wake_at = Micros::MAX;
        if server.paused_until > self.events.now {
            return self.wake_shard_by(node, index, 0);
        }
        let _span = tracing::info_span!("server", id = id_of(node).0).entered();
        let now = self.events.time().now;
        let thread = &mut process.shards[index];
        thread.catch_up(now);
        receive(thread, &mut self.random, now);
        if thread.shard.is_report_due(now) && self.layout.voters > 0 {
            thread.shard.watch_sequencer(process.alive_at, now);
        }
        thread.shard.tick(now);
        thread.shard.work(now);
        let waiting = process.io.submissions[index].len();
        thread.shard.submit(|submissions| {
            process.io.submissions[index].push_back(submissions);
            Ok(())
        });
        let has_submitted = process.io.submissions[index].len() > waiting;
        let sent = flush(thread);
        let can_receive = |(conn, socket): (&ConnId, &ClientSocket)| {
            !socket.is_expected
                && (socket.has_fin || !socket.unread.is_empty())
                && thread.shard.receive_len(conn.slot as usize) > 0
        };
        if thread.shard.has_work() || thread.sockets.iter().any(can_receive) {
            self.wake_shard_soon(node, index);
        } else {
            let due = thread.shard.next_deadline().unwrap_or(now.next_multiple(TICK));
            self.wake_shard_by(node, index, (due.0 * MS).max(self.events.now + 1));
        }
        if has_submitted {
            self.wake_soon(node);
        }
        for Sent { conn, bytes, is_closed } in sent {
            self.on_bytes_from_server(node, conn, &bytes);
            if is_closed {
                self.disconnect(node, conn);
            }
        }
    }
}

/// Requests arrive cut anywhere.
fn receive(thread: &mut ShardThread, random: &mut fastrand::Rng, now: Moment) {
    for (conn, socket) in thread.sockets.iter_mut().filter(|(_, socket)| !socket.is_expected) {
        let slot = conn.slot as usize;
        match thread.shard.receive_len(slot).min(socket.unread.len()) {
            0 if socket.has_fin && thread.shard.receive_len(slot) > 0 => thread.shard.hang_up(slot),
            0 => {}
            most => {
                let len = if random.u8(..8) == 0 { random.usize(1..=most) } else { most };
                thread.shard.receive(slot, socket.unread.drain(..len).as_slice(), LookupHint::default(), now);
            }
        }
    }
}

fn flush(thread: &mut ShardThread) -> Vec<Sent> {
    let mut all = Vec::new();
    while let Some(slot) = thread.shard.next_dirty() {
        let conn = *thread.sockets.keys().find(|conn| conn.slot as usize == slot).expect("it is open");
        if thread.sockets[&conn].is_expected {
            continue;
        }
        let mut bytes = Vec::new();
        let next = thread.shard.flush(slot, |piece| {
            bytes.extend_from_slice(piece);
            piece.len()
        });
        if next == Next::Drop(conn) {
            thread.sockets.remove(&conn);
        }
        all.push(Sent { conn, bytes, is_closed: matches!(next, Next::Linger | Next::Drop(_)) });
    }
    all
}
