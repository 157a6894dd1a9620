//! The operator's limits on rates, watches and ephemerals.

use std::num::NonZeroU64;

use proto::write::{Create, Write};

use super::*;
use crate::rules::Limit;

const HOST: &str = "10.0.0.7";
const FULL: ErrorCode = ErrorCode::QuotaExceeded;

impl Rig {
    /// The subject has a second's allowance afterwards.
    fn limit(&mut self, subject: &str, set: impl FnOnce(&mut Limit)) {
        let mut limit = Limit::new(subject.parse().unwrap());
        set(&mut limit);
        self.add_rule("limit", Rule::Limit(limit));
        self.pass(1000);
    }

    /// The replies that each client has after so many more milliseconds.
    fn replies_within<const N: usize>(&mut self, ms: u64, clients: [ConnId; N]) -> [usize; N] {
        for _ in 0..ms {
            self.pass(1);
            self.commit();
        }
        clients.map(|client| self.messages(client).len())
    }

    fn error(&mut self, client: ConnId, request: &[u8]) -> ErrorCode {
        self.call(client, request).outcome().1
    }

    /// Returns a client of 10.0.0.7, and the handshake that resumes its session.
    fn connect_resumable(&mut self) -> (ConnId, Vec<u8>) {
        let client = self.shards[0].open(([10, 0, 0, 7], 4000).into(), 0, self.now);
        self.send(client, &hello(HELLO));
        self.commit();
        let frame = split_frames(&self.bytes(client)).remove(0);
        let ConnectResponse { session, password, .. } = ConnectResponse::decode(&frame).unwrap();
        (client, hello(ConnectRequest { session, password, ..HELLO }))
    }

    fn resume_on(&mut self, shard: usize, handshake: &[u8]) -> ConnId {
        let client = self.shards[shard].open(([10, 0, 0, 7], 4001).into(), 0, self.now);
        self.send(client, handshake);
        self.commit();
        assert!(!self.bytes(client).is_empty());
        client
    }
}

fn watch(path: &str) -> Vec<u8> {
    read(1, OpCode::Exists, path, true)
}

fn set_watches(paths: &[&str]) -> Vec<u8> {
    request(-8, OpCode::SetWatches, |out| {
        out.put_i64(0);
        [&[], paths, &[]].iter().for_each(|list| out.put_vector(list, |path, out| out.put_text(path)));
    })
}

fn ephemeral(path: &str) -> Vec<u8> {
    create_with(path, b"", Acl::OPEN, Create::EPHEMERAL)
}

fn multi(deleted: &[&str], ephemerals: &[&str]) -> Vec<u8> {
    let deletes = deleted.iter().map(|&path| Write::Delete { path: path.into(), version: -1 });
    let creates = ephemerals.iter().map(|&path| {
        let (opcode, acl, flags) = (OpCode::Create, Acl::OPEN.into(), Create::EPHEMERAL);
        Write::Create(Create { opcode, path: path.into(), data: None, acl, flags, ttl_ms: -1 })
    });
    request(1, OpCode::Multi, |out| Write::Multi(deletes.chain(creates).collect()).encode(out))
}

#[test]
fn a_rate_is_shared_evenly_over_shards_and_spares_others() {
    let mut rig = Rig::new();
    let clients = [(0, 7), (1, 7), (1, 8)].map(|(shard, host)| rig.connect_from(shard, host));
    rig.limit(HOST, |limit| limit.requests_per_second = NonZeroU64::new(100));
    clients.iter().for_each(|&client| rig.send(client, &get(1, "/").repeat(1000)));
    assert_eq!(rig.replies_within(0, clients), [100, 0, 1000]);
    assert_eq!(rig.replies_within(2000, clients), [100, 100, 0]);
    assert_eq!(rig.shards[0].stats().counters.requests_slowed, 101);
    rig.remove_rule("limit");
    assert_eq!(rig.replies_within(0, clients), [800, 900, 0]);
    assert!(rig.shards.iter().all(|shard| shard.state.slowed.earliest().is_none()));
}

#[test]
fn an_identity_is_limited_from_when_it_is_shown_and_the_operator_never() {
    let mut rig = Rig::new();
    let [client, operator] = [rig.connect(1), rig.operator()];
    rig.limit("digest:amy", |limit| limit.requests_per_second = NonZeroU64::new(10));
    let script = [get(1, "/").repeat(50), auth("digest", "amy:secret"), get(1, "/").repeat(50)].concat();
    [client, operator].iter().for_each(|&client| rig.send(client, &script));
    assert_eq!(rig.replies_within(0, [client, operator]), [61, 101]);
}

#[test]
fn each_part_of_a_multi_counts_for_its_own_subtree() {
    let mut rig = Rig::new();
    let clients = [0, 1, 2].map(|shard| rig.connect(shard));
    rig.limit("/a", |limit| limit.requests_per_second = NonZeroU64::new(10));
    let reads = ["/a/x", "/ab"].map(|path| [(OpCode::GetData, path); 20]);
    rig.send(clients[0], &multi_read(reads.concat()));
    rig.send(clients[1], &multi(&["/a"; 5], &[]));
    rig.send(clients[2], &get(1, "/ab").repeat(100));
    assert_eq!(rig.replies_within(999, clients), [0, 0, 100]);
    assert_eq!(rig.replies_within(500, clients), [1, 0, 0]);
    assert_eq!(rig.replies_within(1, clients), [0, 1, 0]);
}

#[test]
fn bytes_count_in_both_directions_and_a_waiting_frame_reserves_no_memory() {
    let mut rig = Rig::new();
    let client = rig.connect_from(0, 7);
    rig.call(client, &create("/a", &[0; 99_000]));
    rig.limit(HOST, |limit| limit.bytes_per_second = NonZeroU64::new(100_000));
    rig.send(client, &get(1, "/a").repeat(3));
    assert_eq!([0, 1000, 1000].map(|ms| rig.replies_within(ms, [client])), [[1]; 3]);
    let large = set(2, "/a", &[0; 300_000]);
    let rest = rig.offer(client, &large);
    assert_eq!(rig.replies_within(2900, [client]), [0]);
    assert_eq!(rig.shards[0].state.memory.reserved(), 0);
    rig.pass(100);
    rig.send(client, rest);
    assert_eq!(rig.replies_within(1, [client]), [1]);
}

#[test]
fn pings_behind_a_waiting_request_are_answered_once_and_at_once() {
    let mut rig = Rig::new();
    let client = rig.connect_from(0, 7);
    rig.limit(HOST, |limit| limit.requests_per_second = NonZeroU64::new(1));
    rig.send(client, &[get(1, "/"), get(2, "/"), ping(), get(3, "/"), ping()].concat());
    assert_eq!(rig.outcomes(client), [ok(1), ok(-2), ok(-2)]);
    rig.pass(1000);
    rig.send(client, &ping());
    assert_eq!(rig.outcomes(client), [ok(2), ok(-2)]);
    rig.remove_rule("limit");
    rig.send(client, &ping());
    assert_eq!(rig.outcomes(client), [ok(3), ok(-2)]);
}

#[test]
fn a_client_whose_pings_are_out_of_reach_is_answered_and_reported_alive() {
    let mut rig = Rig::new();
    let client = rig.connect_from(0, 7);
    let session = rig.session(client);
    rig.limit(HOST, |limit| limit.bytes_per_second = NonZeroU64::new(1));
    assert!(!rig.offer(client, &get(1, "/").repeat(10_000)).is_empty());
    for _ in 0..16 {
        rig.pass(TIMEOUT_MS as u64 / 8);
        assert_eq!(rig.outcomes(client), [ok(-2)]);
        let heard = (session, rig.now);
        let is_reported = |it: &Submission| matches!(it, Submission::Activity { last_heard, .. } if last_heard.contains(&heard));
        assert!(rig.submissions().iter().any(is_reported));
    }
}

#[test]
fn reconnecting_gains_nothing_and_leaves_no_debt() {
    let mut rig = Rig::new();
    let (first, resume) = rig.connect_resumable();
    rig.limit(HOST, |limit| limit.requests_per_second = NonZeroU64::new(10));
    rig.send(first, &[get(1, "/").repeat(10), multi(&["/a"; 1000], &[])].concat());
    assert_eq!(rig.replies_within(0, [first]), [10]);
    let second = rig.resume_on(1, &resume);
    rig.send(second, &get(1, "/"));
    let new = rig.shards[2].open(([10, 0, 0, 7], 4002).into(), 0, rig.now);
    rig.send(new, &hello(HELLO));
    assert_eq!([99, 1].map(|ms| rig.replies_within(ms, [second])), [[0], [1]]);
    for (ms, is_answered) in [(99, false), (1, true)] {
        rig.replies_within(ms, []);
        assert_eq!(!rig.bytes(new).is_empty(), is_answered);
    }
}

#[test]
fn those_behind_a_costly_request_go_on_once_its_client_has_left() {
    let mut rig = Rig::new();
    let [costly, bystander] = [0, 1].map(|shard| rig.connect(shard));
    rig.limit("/a", |limit| limit.requests_per_second = NonZeroU64::new(10));
    rig.send(costly, &multi(&["/a"; 500], &[]));
    rig.send(bystander, &get(1, "/a"));
    assert_eq!(rig.replies_within(1000, [bystander]), [0]);
    rig.shard(costly).hang_up(costly.slot as usize);
    assert_eq!(rig.replies_within(250, [bystander]), [1]);
}

#[test]
fn large_multis_that_wait_leave_memory_for_the_large_requests_of_others() {
    for subject in [HOST, "/a"] {
        let mut rig = Rig::with(|settings| settings.buffer_budget = 0);
        let slowed = [7; 4].map(|host| rig.connect_from(0, host));
        let bystander = rig.connect_from(0, 8);
        rig.limit(subject, |limit| limit.requests_per_second = NonZeroU64::new(10));
        let large = multi(&[&*"/a".repeat(30_000); 12], &[]);
        let mut unsent = slowed.map(|client| rig.offer(client, &large[..100]));
        assert!(unsent.iter().all(|rest| rest.is_empty()));
        unsent = slowed.map(|client| rig.offer(client, &large[100..]));
        for request in [create("/b", &[0; 500_000]), multi(&[&*"/b".repeat(30_000); 8], &[])] {
            assert_eq!(rig.error(bystander, &request), ErrorCode::Ok);
        }
        for _ in 0..100 {
            rig.replies_within(100, []);
            slowed.iter().zip(&mut unsent).for_each(|(&client, rest)| *rest = rig.offer(client, rest));
        }
        let answers = |client| rig.outcomes(client).iter().filter(|&&outcome| outcome != ok(-2)).count();
        assert_eq!(slowed.map(answers), [1; 4]);
    }
}

#[test]
fn watches_of_every_kind_count_over_shards_until_they_go() {
    for subject in [HOST, "/"] {
        let mut rig = Rig::new();
        let [one, two] = [0, 1].map(|shard| rig.connect_from(shard, 7));
        rig.call(one, &watch("/a"));
        rig.limit(subject, |limit| limit.watches = Some(3));
        assert_eq!(rig.error(one, &read(1, OpCode::GetChildren, "/", true)), ErrorCode::Ok);
        assert_eq!(rig.error(two, &with_number(1, OpCode::AddWatch, "/b", 1)), ErrorCode::Ok);
        let add_watch = with_number(1, OpCode::AddWatch, "/c", 0);
        for refused in [watch("/c"), read(1, OpCode::GetData, "/", true), add_watch, set_watches(&["/c"])] {
            let reply = rig.call(two, &refused);
            assert!(matches!(reply, ServerFrame::Reply { err: FULL, body, .. } if body.is_empty()));
        }
        assert_eq!(rig.shards[1].stats().counters.watches_refused, 4);
        assert_eq!(rig.error(one, &watch("/a")), ErrorCode::NoNode, "it has that watch already");
        rig.call(two, &create("/other", b""));
        assert_eq!(["/c", "/d"].map(|path| rig.error(two, &watch(path))), [ErrorCode::NoNode, FULL]);
        rig.shard(one).hang_up(one.slot as usize);
        rig.work();
        assert_eq!(["/d", "/e"].map(|path| rig.error(two, &watch(path))), [ErrorCode::NoNode, FULL]);
    }
}

#[test]
fn watches_from_before_a_limit_survive_a_reconnect_and_still_count() {
    let mut rig = Rig::new();
    let (_, resume) = rig.connect_resumable();
    rig.limit(HOST, |limit| limit.watches = Some(1));
    let client = rig.resume_on(1, &resume);
    assert_eq!(rig.error(client, &set_watches(&["/a", "/b", "/c"])), ErrorCode::Ok);
    assert_eq!(rig.shards[1].stats().watches.data, 3);
    assert_eq!(rig.error(client, &watch("/d")), FULL);
    rig.pass(TIMEOUT_MS as u64);
    assert_eq!(rig.error(client, &set_watches(&["/d"])), FULL);
}

#[test]
fn ephemerals_count_while_in_flight_and_until_their_session_ends() {
    for subject in [HOST, "/"] {
        let mut rig = Rig::new();
        let [one, two] = [0, 1].map(|shard| rig.connect_from(shard, 7));
        rig.call(one, &ephemeral("/a"));
        rig.limit(subject, |limit| limit.ephemerals = Some(3));
        rig.send(one, &[ephemeral("/b"), ephemeral("/c"), ephemeral("/d")].concat());
        rig.send(two, &ephemeral("/e"));
        rig.commit();
        assert_eq!(rig.outcomes(one), [ok(1), ok(1), (1, FULL)]);
        assert_eq!(rig.outcomes(two), [(1, FULL)]);
        assert_eq!(rig.error(two, &ephemeral("/a")), ErrorCode::NodeExists);
        assert_eq!(rig.error(two, &create("/lasting", b"")), ErrorCode::Ok);
        assert_eq!(rig.error(two, &multi(&["/a", "/lasting"], &["/e", "/f"])), FULL);
        assert_eq!(rig.error(two, &multi(&["/a"], &["/e"])), ErrorCode::Ok);
        let session = rig.session(one);
        rig.shard(one).hang_up(one.slot as usize);
        assert_eq!(rig.error(two, &ephemeral("/f")), FULL);
        rig.shards[2].end_session(session);
        rig.commit();
        assert_eq!(rig.error(two, &multi(&[], &["/f", "/g"])), ErrorCode::Ok);
        assert_eq!(rig.error(two, &ephemeral("/h")), FULL);
    }
}

#[test]
fn a_pipelined_delete_makes_room_for_the_create_behind_it() {
    let mut rig = Rig::new();
    let client = rig.connect_from(0, 7);
    rig.limit(HOST, |limit| limit.ephemerals = Some(1));
    rig.send(client, &[ephemeral("/a"), delete("/a"), ephemeral("/b")].concat());
    (0..2).for_each(|_| rig.commit());
    assert_eq!(rig.outcomes(client), [ok(1); 3]);
}
