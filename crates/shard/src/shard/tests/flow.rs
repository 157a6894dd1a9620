//! A client is slowed, and never closed, for the load of others; memory stays bounded meanwhile.

use proto::write::MultiHeader;
use proto::{Put, Reader, Stat};

use super::*;
use crate::limits::{OVER_BUDGET_REPLIES, SHARD_BUDGET_MIN};

pub(super) fn short_of_memory() -> Rig {
    Rig::with(|settings| settings.buffer_budget = 0)
}

fn names(input: &mut Reader<'_>) -> Vec<String> {
    let mut names = input.vector(|input| input.text().map(|name| name.into_owned())).unwrap().unwrap();
    names.sort();
    names
}

impl Rig {
    pub(super) fn buffered(&self) -> usize {
        self.shards[0].stats().buffered_bytes
    }

    /// Returns the children's names, in order.
    pub(super) fn fill(&mut self, client: ConnId, parent: &str, count: usize, flags: i32) -> Vec<String> {
        self.call(client, &create(parent, b""));
        let names = Vec::from_iter((0..count).map(|n| format!("{n:020}")));
        for some in names.chunks(500) {
            let creates =
                some.iter().flat_map(|name| create_with(&format!("{parent}/{name}"), b"", Acl::OPEN, flags));
            self.send(client, &Vec::from_iter(creates));
            self.commit();
            self.bytes(client);
        }
        names
    }

    /// Clients of shard 0 that have each been given a value of their own, of 1 MB, and have read none of it.
    pub(super) fn unread_values(&mut self, count: usize) -> Vec<ConnId> {
        Vec::from_iter((0..count).map(|_| {
            let client = self.connect(0);
            let path = format!("/{}", client.slot);
            self.call(client, &create(&path, &vec![0; 1_000_000]));
            self.send(client, &get(1, &path));
            client
        }))
    }

    /// The client takes at most so many bytes.
    fn take(&mut self, client: ConnId, mut quota: usize) -> Vec<u8> {
        let mut taken = Vec::new();
        self.shard(client).flush(client.slot as usize, |bytes| {
            let len = bytes.len().min(quota);
            taken.extend_from_slice(&bytes[..len]);
            quota -= len;
            len
        });
        self.work();
        taken
    }
}

#[test]
fn a_herd_shares_one_copy_of_a_large_value() {
    let rig = &mut short_of_memory();
    let herd = [0; 50].map(|shard| rig.connect(shard));
    let value = vec![7; 1_000_000];
    rig.call(herd[0], &create("/big", &value));
    herd.into_iter().for_each(|client| rig.send(client, &get(1, "/big")));
    assert!((1_000_000..1_100_000).contains(&rig.buffered()));
    herd.into_iter().for_each(|client| assert!(rig.messages(client)[0].data() == value));
    assert_eq!(rig.buffered(), 0);
}

#[test]
fn a_herd_shares_one_listing_which_is_made_in_slices_from_one_view() {
    let rig = &mut short_of_memory();
    let herd = [0; 50].map(|shard| rig.connect(shard));
    let (writer, bystander) = (rig.connect(1), rig.connect(0));
    let children = rig.fill(writer, "/p", 10_000, 0);
    for client in herd {
        rig.shards[0].receive(
            client.slot as usize,
            &read(1, OpCode::GetChildren2, "/p", true),
            LookupHint::default(),
            START,
        );
        if client == herd[0] {
            assert_eq!(
                rig.shards[0].conns[client.slot as usize].output.len(),
                0,
                "one turn has made the whole list"
            );
            rig.shards[0].receive(bystander.slot as usize, &ping(), LookupHint::default(), START);
            assert!(rig.shards[0].conns[bystander.slot as usize].output.len() > 0);
        }
    }
    rig.call(writer, &create("/p/late", b""));
    assert!(rig.buffered() < 2 * 24 * children.len());
    for client in herd {
        let [reply, changed] = rig.messages(client).try_into().unwrap();
        let input = &mut reply.body();
        assert_eq!((names(input), Stat::decode(input).unwrap().num_children), (children.clone(), 10_000));
        assert_eq!(changed, event(EventKind::ChildrenChanged, "/p", rig.zxid()));
    }
    assert_eq!(
        names(&mut rig.call(herd[0], &read(1, OpCode::GetChildren, "/p", false)).body()).len(),
        10_001
    );
    assert_eq!(rig.outcomes(bystander), [ok(-2)]);
    rig.pass(500);
    assert_eq!(rig.buffered(), 0);
}

#[test]
fn long_counts_lists_of_ephemerals_and_multi_reads_are_right() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let of_path = |opcode, path: &str| request(1, opcode, |out| out.put_text(path));
    let count = |rig: &mut Rig, path| {
        rig.call(client, &of_path(OpCode::GetAllChildrenNumber, path)).body().i32().unwrap()
    };
    rig.call(client, &create("/a", b""));
    let lists = [("/a/p", 5000, 1), ("/a/q", 3000, 0), ("/a/r", 3, 1)]
        .map(|(parent, count, flags)| rig.fill(client, parent, count, flags));
    assert_eq!(count(rig, "/a"), 8006);
    assert_eq!(count(rig, "/"), (1 + 8006) + (1 + count(rig, "/zookeeper")));
    let ephemerals = names(&mut rig.call(client, &of_path(OpCode::GetEphemerals, "/a/p")).body());
    assert_eq!(ephemerals, Vec::from_iter(lists[0].iter().map(|name| format!("/a/p/{name}"))));
    let multi = multi_read(["/a/p", "/a/q", "/a/r", "/a/p"].map(|parent| (OpCode::GetChildren, parent)));
    let reply = rig.call(client, &multi);
    let input = &mut reply.body();
    for list in [0, 1, 2, 0] {
        assert_eq!(MultiHeader::decode(input), Ok(MultiHeader::entry(OpCode::GetChildren, 0)));
        assert_eq!(names(input), lists[list]);
    }
    assert_eq!(MultiHeader::decode(input), Ok(MultiHeader::END));
}

#[test]
fn reads_between_writes_wait_for_their_client_and_keep_their_view_and_their_watch() {
    let rig = &mut short_of_memory();
    let client = rig.connect(0);
    let value = vec![7; 10_000];
    rig.call(client, &create("/v", b""));
    let close = request(5, OpCode::CloseSession, |_| {});
    rig.send(
        client,
        &[
            set(1, "/v", &value),
            get(2, "/v").repeat(1000),
            read(3, OpCode::GetData, "/v", true),
            set(4, "/v", b"new"),
            close,
        ]
        .concat(),
    );
    rig.commit();
    assert!(rig.buffered() < 1 << 20);
    let heard = rig.messages(client);
    assert!(heard[1..1002].iter().all(|reply| reply.data() == value));
    assert_eq!(heard[1002], event(EventKind::DataChanged, "/v", rig.zxid() - 1));
    assert_eq!(Vec::from_iter(heard[1003..].iter().map(ServerFrame::outcome)), [ok(4), ok(5)]);
    assert_eq!(rig.buffered(), 0);
}

#[test]
fn past_the_budget_long_replies_take_turns_oldest_first_and_short_ones_go_on() {
    let rig = &mut short_of_memory();
    let readers = [0; 20].map(|shard| rig.connect(shard));
    let bystander = rig.connect(0);
    for (n, client) in (0u8..).zip(readers) {
        rig.call(bystander, &create(&format!("/{n}"), &vec![n; 1_000_000]));
        rig.send(client, &get(1, &format!("/{n}")));
    }
    rig.pass(TIMEOUT_MS as u64 - 500);
    for (n, client) in (0u8..).zip(readers) {
        assert!(rig.buffered() < SHARD_BUDGET_MIN + OVER_BUDGET_REPLIES * 1_000_000);
        assert_eq!(rig.call(bystander, &get(2, "/")).outcome(), ok(2));
        assert!(rig.messages(client)[0].data() == vec![n; 1_000_000]);
    }
}

/// So many values of 1 MB fill the smallest budget and take every permit to exceed it.
const VALUES_MAX: usize = 3 + OVER_BUDGET_REPLIES;

#[test]
fn only_a_client_that_stands_still_for_its_timeout_gives_way() {
    let rig = &mut short_of_memory();
    let clients = rig.unread_values(VALUES_MAX + 1);
    let &[ref slow @ .., stuck, waiter] = &clients[..] else { unreachable!() };
    for _ in 0..TIMEOUT_MS / 1000 {
        assert!(!rig.is_closed(stuck) && rig.take(waiter, 1).is_empty());
        rig.send(stuck, &ping());
        slow.iter().for_each(|&client| assert_eq!(rig.take(client, 100).len(), 100));
        rig.pass(1000);
    }
    assert_eq!(Vec::from_iter(clients.iter().filter(|&&client| rig.is_closed(client))), [&stuck]);
    rig.bytes(stuck);
    rig.work();
    assert_eq!(rig.outcomes(waiter), [ok(1)]);
}

#[test]
fn clients_that_keep_the_budget_full_do_not_stop_the_long_replies_of_others() {
    let rig = &mut short_of_memory();
    rig.unread_values(VALUES_MAX - 1);
    let client = rig.connect(0);
    rig.call(client, &create("/v", &[7; 50_000]));
    rig.fill(client, "/p", 5000, 0);
    for _ in 0..10 {
        assert_eq!(rig.call(client, &get(1, "/v")).data(), [7; 50_000]);
        assert_eq!(
            names(&mut rig.call(client, &read(1, OpCode::GetChildren, "/p", false)).body()).len(),
            5000
        );
    }
}

#[test]
fn a_client_that_waits_for_room_is_kept_alive_only_by_its_pings() {
    let rig = &mut short_of_memory();
    let waiter = rig.unread_values(VALUES_MAX + 1)[VALUES_MAX];
    handshake::report(rig, 500);
    assert_eq!(handshake::report(rig, 500).1.len(), 0);
    assert_eq!(rig.shards[0].flush(waiter.slot as usize, |_| 0), Next::Receive);
    rig.send(waiter, &ping());
    assert_eq!(handshake::report(rig, 500).1.len(), 1);
}

#[test]
fn a_closing_client_gets_its_last_replies_however_long_it_waits_for_room() {
    let rig = &mut short_of_memory();
    let holders = rig.unread_values(VALUES_MAX);
    let client = rig.connect(0);
    let close = request(3, OpCode::CloseSession, |_| {});
    rig.send(client, &[create("/v", &[7; 50_000]), get(2, "/v"), close].concat());
    rig.commit();
    assert_eq!(rig.outcomes(client).len(), 1);
    rig.pass(TIMEOUT_MS as u64 - 500);
    rig.bytes(holders[VALUES_MAX - 1]);
    rig.work();
    assert_eq!(rig.outcomes(client), [ok(2), ok(3)]);
}

#[test]
fn a_watcher_whose_socket_is_full_is_not_flushed_for_each_event() {
    let rig = &mut Rig::new();
    let (watcher, writer) = (rig.connect(0), rig.connect(1));
    rig.call(watcher, &with_number(1, OpCode::AddWatch, "/", 1));
    rig.call(writer, &set(1, "/", b""));
    while rig.shards[0].next_dirty().is_some() {}
    rig.take(watcher, 0);
    rig.call(writer, &set(1, "/", b""));
    assert_eq!(rig.shards[0].next_dirty(), None);
    assert_eq!(rig.messages(watcher).len(), 2);
}

#[test]
fn a_few_old_events_among_many_newer_ones_close_nobody() {
    let rig = &mut short_of_memory();
    let (deaf, busy, writer) = (rig.connect(0), rig.connect(0), rig.connect(1));
    let often = format!("/{}", "k".repeat(60_000));
    for (client, path) in [(deaf, "/rare"), (busy, &often)] {
        rig.call(writer, &create(path, &[0; 5000]));
        rig.call(client, &with_number(1, OpCode::AddWatch, path, 0));
    }
    rig.send(deaf, &get(2, "/rare"));
    for _ in 0..100 {
        rig.call(writer, &set(1, &often, b""));
        rig.call(writer, &set(1, "/rare", b""));
        assert_eq!(rig.messages(busy).len(), 1);
    }
    assert_eq!([deaf, busy].map(|client| rig.is_closed(client)), [false, false]);
    assert_eq!(rig.messages(deaf).len(), 101);
}

#[test]
fn the_pings_of_a_client_that_is_behind_are_heard() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.call(client, &create("/big", &[0; 500_000]));
    rig.send(client, &get(1, "/big"));
    handshake::report(rig, 500);
    for _ in 0..100 {
        assert_eq!(rig.shards[0].flush(client.slot as usize, |_| 0), Next::Receive);
        rig.send(client, &ping());
        assert_eq!(handshake::report(rig, 500).1.len(), 1);
        assert_eq!(rig.shards[0].next_dirty(), Some(client.slot as usize), "its socket is tried again");
    }
    assert_eq!(rig.outcomes(client).len(), 101);
}

#[test]
fn events_wait_once_for_all_watchers_and_do_not_hold_up_their_requests() {
    let rig = &mut short_of_memory();
    let watchers = [0; 30].map(|shard| rig.connect(shard));
    let writer = rig.connect(1);
    let path = format!("/{}", "k".repeat(1000));
    rig.call(writer, &create(&path, b""));
    watchers.into_iter().for_each(|client| drop(rig.call(client, &with_number(1, OpCode::AddWatch, "/", 1))));
    let start = rig.zxid();
    (0..1000).for_each(|_| drop(rig.call(writer, &set(1, &path, b""))));
    assert!(rig.buffered() < 1_300_000);
    rig.send(watchers[0], &set(2, "/", b""));
    assert_eq!(rig.submissions().len(), 1);
    let expected = Vec::from_iter((1..=1000).map(|n| event(EventKind::DataChanged, &path, start + n)));
    watchers.into_iter().for_each(|client| assert!(rig.messages(client) == expected));
}

#[test]
fn only_a_watcher_whose_own_unread_events_pass_the_limit_is_closed() {
    let rig = &mut short_of_memory();
    let [behind, slow] = [0; 2].map(|shard| rig.connect(shard));
    let writer = rig.connect(1);
    let path = format!("/{}", "k".repeat(100_000));
    rig.call(writer, &create(&path, b""));
    [behind, slow]
        .into_iter()
        .for_each(|client| drop(rig.call(client, &with_number(1, OpCode::AddWatch, "/", 1))));
    for count in 1..=50 {
        rig.call(writer, &set(1, &path, b""));
        rig.take(slow, 50_000);
        assert!(rig.buffered() <= SHARD_BUDGET_MIN);
        assert_eq!(
            [behind, slow].map(|client| rig.is_closed(client)),
            [count > SHARD_BUDGET_MIN / 100_033, false]
        );
    }
}

#[test]
fn a_slow_watcher_is_not_closed_for_the_events_of_other_watchers() {
    let rig = &mut short_of_memory();
    let [slow, other_slow, busy, stuck, other_stuck] = [0; 5].map(|shard| rig.connect(shard));
    let writer = rig.connect(1);
    let rare = format!("/{}", "r".repeat(4_500));
    let common = format!("/{}", "c".repeat(10_000));
    for (path, watchers) in [(&rare, vec![slow, other_slow]), (&common, vec![busy, stuck, other_stuck])] {
        rig.call(writer, &create(path, b""));
        watchers
            .into_iter()
            .for_each(|client| drop(rig.call(client, &with_number(1, OpCode::AddWatch, path, 0))));
    }
    let mut expected = Vec::new();
    let mut read_early = Vec::new();
    for _ in 0..400 {
        rig.call(writer, &set(1, &rare, b""));
        expected.push(event(EventKind::DataChanged, &rare, rig.zxid()));
        (0..5).for_each(|_| drop(rig.call(writer, &set(1, &common, b""))));
        assert_eq!(rig.messages(busy).len(), 5);
        read_early.extend(rig.take(other_slow, 777));
        assert!(rig.buffered() <= 2 * SHARD_BUDGET_MIN);
    }
    assert_eq!(
        [slow, other_slow, busy, stuck].map(|client| rig.is_closed(client)),
        [false, false, false, true]
    );
    read_early.extend(rig.bytes(other_slow));
    let read_late = rig.bytes(slow);
    assert!(read_early == read_late);
    assert!(split_frames(&read_late).iter().map(|frame| ServerFrame::decode(frame)).eq(expected));
    assert_eq!(rig.buffered(), 0);
}

#[test]
fn watchers_that_fill_the_room_together_stay_while_they_read_and_writes_go_one_at_a_time() {
    let rig = &mut short_of_memory();
    let watchers = [0; 6].map(|shard| rig.connect(shard));
    let writer = rig.connect(1);
    for (n, client) in watchers.into_iter().enumerate() {
        let path = format!("/{}", n.to_string().repeat(100_000));
        rig.call(writer, &create(&path, b""));
        rig.call(client, &with_number(1, OpCode::AddWatch, &path, 0));
        (0..40).for_each(|_| drop(rig.call(writer, &set(1, &path, b""))));
    }
    assert!(rig.buffered() > 5 * SHARD_BUDGET_MIN && !rig.shards[0].has_event_room());
    rig.shards[1].set_event_room_lacking(true);
    rig.send(writer, &set(1, "/", b"").repeat(3));
    for _ in 0..3 {
        rig.commit();
        assert_eq!(rig.outcomes(writer), [ok(1)]);
    }

    let [reading @ .., stuck] = watchers;
    let mut read = reading.map(|_| Vec::new());
    for _ in 0..TIMEOUT_MS / 1000 {
        assert!(!rig.is_closed(stuck));
        reading.iter().zip(&mut read).for_each(|(&client, read)| read.extend(rig.take(client, 100)));
        rig.pass(1000);
    }
    assert!(rig.is_closed(stuck));
    for (client, read) in reading.into_iter().zip(read) {
        assert_eq!(split_frames(&[read, rig.bytes(client)].concat()).len(), 40);
    }
    assert!(rig.shards[0].has_event_room());
}
