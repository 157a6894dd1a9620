//! Several shards, fed by a real standalone replica.

mod client_limits;
mod flow;
mod handshake;
mod held_batches;
mod kicks;
mod large_requests;
mod latency;
mod limits;
mod order;
mod reads;
mod transfer;
mod watches;

use std::borrow::Cow;

use bytes::BufMut;
use proto::connect::{ConnectRequest, ConnectResponse};
use proto::time::{Millis, Moment};
use proto::write::MultiHeader;
use proto::{Acl, ErrorCode, EventKind, OpCode, Put, Reader, SessionId, Stat, Zxid};
use state::messages::{Batch, ConnId, Item, ServingState, Submission};
use state::rules::RULES;
use state::session::Password;
use state::tree::LookupHint;
use testkit::InstantReplica;
use testkit::frames::*;

use super::{ShardConfig, *};
use crate::rules::Rule;
use crate::settings::Settings;
use crate::shard::Shard;

const START: Moment = Moment(1_000_000);

fn multi_read<'a>(parts: impl IntoIterator<Item = (OpCode, &'a str)>) -> Vec<u8> {
    multi_read_with(parts, false)
}

fn multi_read_with<'a>(parts: impl IntoIterator<Item = (OpCode, &'a str)>, watch: bool) -> Vec<u8> {
    request(1, OpCode::MultiRead, |out| {
        for (opcode, path) in parts {
            MultiHeader::entry(opcode, -1).encode(out);
            out.put_text(path);
            out.put_bool(watch);
        }
        MultiHeader::END.encode(out);
    })
}

struct Rig {
    shards: Vec<Shard>,
    replica: InstantReplica,
    now: Moment,
}

impl Rig {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let mut config = ShardConfig::default();
        change(&mut config.settings);
        let shards = (0..3).map(|index| Shard::new(index, 3, config.clone(), START)).collect();
        let mut rig = Self { shards, replica: InstantReplica::new(3), now: START };
        rig.commit();
        rig
    }

    fn shard(&mut self, client: ConnId) -> &mut Shard {
        &mut self.shards[usize::from(client.shard)]
    }

    fn open(&mut self, shard: usize) -> ConnId {
        self.shards[shard].open(([127, 0, 0, 1], 4000).into(), 0, self.now)
    }

    fn connect(&mut self, shard: usize) -> ConnId {
        self.connect_with(shard, HELLO)
    }

    fn connect_with(&mut self, shard: usize, request: ConnectRequest<'_>) -> ConnId {
        let client = self.open(shard);
        self.greet(client, request)
    }

    fn greet(&mut self, client: ConnId, request: ConnectRequest<'_>) -> ConnId {
        self.send(client, &hello(request));
        self.commit();
        let response = split_frames(&self.bytes(client)).remove(0);
        assert!(ConnectResponse::decode(&response).unwrap().timeout_ms > 0);
        client
    }

    /// Sends as much as the shard will take, and returns the rest.
    fn offer<'a>(&mut self, client: ConnId, mut bytes: &'a [u8]) -> &'a [u8] {
        let now = self.now;
        let slot = client.slot as usize;
        let shard = self.shard(client);
        while let len @ 1.. = shard.receive_len(slot).min(bytes.len()) {
            shard.receive(slot, bytes.split_off(..len).unwrap(), LookupHint::default(), now);
            while shard.has_work() {
                shard.work(now);
            }
        }
        bytes
    }

    fn send(&mut self, client: ConnId, bytes: &[u8]) {
        assert_eq!(self.offer(client, bytes).len(), 0, "bytes were left unread");
    }

    fn submissions(&mut self) -> Vec<Submission> {
        let mut all = Vec::new();
        for shard in &mut self.shards {
            shard.submit(|submissions| {
                all.extend(submissions);
                Ok(())
            });
        }
        all
    }

    fn publish(&mut self, batch: &Batch) {
        self.shards.iter_mut().for_each(|shard| shard.apply([batch], self.now));
        self.work();
    }

    fn work(&mut self) {
        for shard in &mut self.shards {
            while shard.has_work() {
                shard.work(self.now);
            }
        }
    }

    fn announce(&mut self, item: Item) {
        self.publish(&Batch { items: vec![item], ..Batch::default() });
    }

    fn serve(&mut self, serving: ServingState) {
        self.announce(Item::ServingState(serving));
    }

    fn commit_these(&mut self, submissions: impl IntoIterator<Item = Submission>) {
        self.replica.commit(submissions).iter().for_each(|batch| self.publish(batch));
    }

    /// Commits all that has been submitted, as one batch.
    fn commit(&mut self) {
        let submissions = self.submissions();
        self.commit_these(submissions);
    }

    fn pass(&mut self, ms: u64) {
        self.now = self.now + Millis(ms);
        self.shards.iter_mut().for_each(|shard| shard.tick(self.now));
        self.work();
    }

    fn bytes(&mut self, client: ConnId) -> Vec<u8> {
        let mut all = Vec::new();
        loop {
            let before = all.len();
            self.shard(client).flush(client.slot as usize, |bytes| {
                all.extend_from_slice(bytes);
                bytes.len()
            });
            self.work();
            if all.len() == before {
                return all;
            }
        }
    }

    fn messages(&mut self, client: ConnId) -> Vec<ServerFrame> {
        split_frames(&self.bytes(client)).iter().map(|frame| ServerFrame::decode(frame)).collect()
    }

    fn outcomes(&mut self, client: ConnId) -> Vec<(i32, ErrorCode)> {
        self.messages(client).iter().map(ServerFrame::outcome).collect()
    }

    fn call(&mut self, client: ConnId, request: &[u8]) -> ServerFrame {
        self.send(client, request);
        self.commit();
        let [reply] = self.messages(client).try_into().unwrap();
        reply
    }

    fn is_closed(&mut self, client: ConnId) -> bool {
        self.shard(client).conns.get(client.slot as usize).is_none_or(|conn| conn.is_closed())
    }

    fn session(&mut self, client: ConnId) -> SessionId {
        self.shard(client).conns[client.slot as usize].session
    }

    fn connect_from(&mut self, shard: usize, host: u8) -> ConnId {
        let client = self.shards[shard].open(([10, 0, 0, host], 4000).into(), 0, self.now);
        self.greet(client, HELLO)
    }

    fn operator(&mut self) -> ConnId {
        let client = self.open(0);
        self.shard(client).admit_operator(client.slot as usize, "test".into());
        self.greet(client, HELLO)
    }

    fn add_rule(&mut self, name: &str, rule: Rule) {
        let operator = self.operator();
        self.call(operator, &create(RULES, b""));
        assert_eq!(self.call(operator, &create(&format!("{RULES}/{name}"), &rule.encode())).outcome(), ok(1));
    }

    fn remove_rule(&mut self, name: &str) {
        let operator = self.operator();
        assert_eq!(self.call(operator, &delete(&format!("{RULES}/{name}"))).outcome(), ok(1));
    }

    fn zxid(&self) -> i64 {
        self.shards[0].state.view().zxid().0
    }
}
