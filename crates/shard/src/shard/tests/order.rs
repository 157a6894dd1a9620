use proptest::prelude::*;

use super::*;

#[test]
fn an_event_comes_before_the_reply_and_before_any_read_that_shows_its_change() {
    let rig = &mut Rig::new();
    let writer = rig.connect(0);
    let watcher = rig.connect(1);
    rig.call(writer, &create("/a", b"old"));
    for client in [writer, watcher] {
        rig.call(client, &read(1, OpCode::GetData, "/a", true));
    }
    // The watcher's read waits for a write that comes before the change, in the same segment.
    rig.send(watcher, &[set(2, "/", b""), get(3, "/a")].concat());
    let first = rig.submissions();
    rig.send(writer, &set(2, "/a", b"new"));
    let second = rig.submissions();
    rig.commit_these(first.into_iter().chain(second));
    let changed = event(EventKind::DataChanged, "/a", rig.zxid());
    let heard = rig.messages(writer);
    assert_eq!((&heard[0], heard[1].outcome()), (&changed, ok(2)));
    let heard = rig.messages(watcher);
    assert_eq!((heard[0].outcome(), &heard[1], heard[2].data()), (ok(2), &changed, &b"new"[..]));
}

#[test]
fn a_waiting_read_sets_its_watch_before_the_next_segment() {
    let rig = &mut Rig::new();
    let client = rig.connect(2);
    rig.send(client, &[set(1, "/", b"1"), read(2, OpCode::GetData, "/", true), set(3, "/", b"2")].concat());
    rig.commit();
    let heard = rig.messages(client);
    assert_eq!(heard[1].data(), b"1");
    assert_eq!((&heard[2], heard[3].outcome()), (&event(EventKind::DataChanged, "/", rig.zxid()), ok(3)));
}

#[test]
fn writes_are_forwarded_past_a_waiting_read_and_say_so() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.send(client, &[set(1, "/", b""), ping(), set(2, "/", b""), set(3, "/", b"")].concat());
    let follows =
        |submission: &Submission| matches!(submission, Submission::Request(request) if request.follows_read);
    assert_eq!(rig.submissions().iter().map(follows).collect::<Vec<_>>(), [false, true, false]);
    assert_eq!(rig.messages(client), []);
}

#[test]
fn connections_that_mix_reads_and_writes_share_segments_and_each_keeps_its_order() {
    let rig = &mut Rig::new();
    let clients = ["/a", "/b", "/c"].map(|path| (rig.connect(0), path));
    for (client, path) in clients {
        rig.call(client, &create(path, b""));
    }
    for (client, path) in clients {
        rig.send(client, &[set(1, path, b"1"), get(2, path), set(3, path, b"2")].concat());
    }
    for (client, path) in clients {
        rig.send(client, &[set(4, path, b"3"), get(5, path), set(6, path, b"4")].concat());
    }
    let submissions = rig.submissions();
    let batches = rig.replica.commit(submissions);
    let items = batches.iter().flat_map(|batch| &batch.items);
    assert_eq!(items.filter(|item| matches!(item, Item::View(_))).count(), 3);
    batches.iter().for_each(|batch| rig.publish(batch));
    for (client, _) in clients {
        let heard = rig.messages(client);
        assert_eq!(Vec::from_iter(heard.iter().map(ServerFrame::outcome)), [1, 2, 3, 4, 5, 6].map(ok));
        assert_eq!([heard[1].data(), heard[4].data()], [b"1", b"3"]);
    }
}

#[test]
fn reads_between_writes_do_not_slip_to_a_later_view_when_the_client_is_slow() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.call(client, &create("/a", b""));
    let big = vec![7; 400_000];
    rig.send(client, &[set(1, "/a", &big), get(2, "/a"), get(3, "/a"), set(4, "/a", b"small")].concat());
    rig.commit();
    let heard = rig.messages(client);
    assert!(heard[1].data() == big && heard[2].data() == big);
    assert_eq!(heard[3].outcome(), ok(4));
}

#[test]
fn refusals_keep_their_place_and_credentials_overtake() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let cut_short = request(2, OpCode::SetData, |out| out.put_text("/"));
    let who = |xid| request(xid, OpCode::WhoAmI, |_| {});
    rig.send(client, &[set(1, "/", b""), cut_short, who(3), auth("digest", "a:b"), who(4)].concat());
    let submissions = rig.submissions();
    assert_eq!(submissions.len(), 1);
    rig.commit_these(submissions);
    let heard = rig.messages(client);
    let outcomes: Vec<_> = heard.iter().map(ServerFrame::outcome).collect();
    assert_eq!(outcomes, [ok(-4), ok(1), (2, ErrorCode::MarshallingError), ok(3), ok(4)]);
    assert_eq!((heard[3].body().i32(), heard[4].body().i32()), (Ok(1), Ok(2)));
}

#[test]
fn reads_that_are_looked_up_together_each_find_their_own_znode() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let paths = Vec::from_iter((0..100).map(|number| format!("/{number}")));
    for path in paths.iter().step_by(2) {
        rig.call(client, &create(path, path.as_bytes()));
    }
    let reads = (0..)
        .zip(&paths)
        .flat_map(|(xid, path)| [get(xid, path), if xid % 23 == 0 { ping() } else { vec![] }]);
    let reads = Vec::from_iter(reads.flatten());
    // As they arrive, and then from the queue behind a write.
    for first in [vec![], set(-9, "/", b"")] {
        rig.send(client, &[first, reads.clone()].concat());
        rig.commit();
        let heard = Vec::from_iter(rig.messages(client).into_iter().filter(|reply| reply.outcome().0 >= 0));
        assert_eq!(heard.len(), paths.len());
        for ((xid, path), reply) in (0..).zip(&paths).zip(heard) {
            match xid % 2 {
                0 => assert_eq!((reply.outcome(), reply.data()), (ok(xid), path.as_bytes())),
                _ => assert_eq!(reply.outcome(), (xid, ErrorCode::NoNode)),
            }
        }
    }
}

#[test]
fn each_waiting_read_keeps_the_identities_it_arrived_with() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let who = |xid| request(xid, OpCode::WhoAmI, |_| {});
    let first = auth("digest", "a:b");
    let second = auth("digest", "c:d");
    rig.send(client, &[set(1, "/", b""), who(2), who(3), first, who(4), who(5), second, who(6)].concat());
    rig.commit();
    let counts = Vec::from_iter(rig.messages(client)[3..].iter().map(|reply| reply.body().i32().unwrap()));
    assert_eq!(counts, [1, 1, 2, 2, 3]);
}

#[test]
fn a_suspension_answers_nothing_itself_until_service_returns() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let idle = rig.connect(1);
    rig.send(client, &[set(1, "/", b"1"), get(2, "/"), set(3, "/", b"2")].concat());
    let mut writes = rig.submissions().into_iter();
    rig.serve(ServingState::Suspended { since: rig.now });
    let newcomer = rig.open(2);
    rig.send(newcomer, &hello(HELLO));
    rig.send(idle, &ping());
    rig.commit_these(writes.next());
    assert!(rig.submissions().is_empty());
    assert_eq!((rig.outcomes(client), rig.outcomes(idle)), (vec![ok(1)], vec![]));

    rig.pass(1999);
    rig.serve(ServingState::Serving);
    rig.commit_these(writes);
    let heard = rig.messages(client);
    assert_eq!((heard[0].data(), heard[1].outcome()), (&b"1"[..], ok(3)));
    assert_eq!(rig.outcomes(idle), [ok(-2)]);
    rig.commit();
    rig.pass(20_000);
    assert_eq!([client, idle, newcomer].map(|client| rig.is_closed(client)), [false; 3]);
}

#[test]
fn a_suspension_ends_in_a_close_after_a_third_of_the_timeout_or_two_seconds() {
    let rig = &mut Rig::with(|settings| settings.min_session_timeout_ms = 0);
    let short = rig.connect_with(0, ConnectRequest { timeout_ms: 3000, ..HELLO });
    let long = rig.connect(0);
    let since = rig.now;
    rig.pass(300);
    rig.serve(ServingState::Suspended { since });
    let newcomer = rig.open(1);
    rig.send(newcomer, &hello(HELLO));
    for (ms, closed) in
        [(699, [false; 3]), (1, [true, false, false]), (999, [true, false, false]), (1, [true; 3])]
    {
        rig.pass(ms);
        assert_eq!([short, long, newcomer].map(|client| rig.is_closed(client)), closed);
    }
}

#[test]
fn a_read_whose_view_went_by_during_a_suspension_closes_the_connection() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.send(client, &[set(1, "/", b"1"), get(2, "/"), set(3, "/", b"2")].concat());
    rig.serve(ServingState::Suspended { since: rig.now });
    rig.commit();
    rig.serve(ServingState::Serving);
    assert_eq!(rig.outcomes(client), [ok(1)]);
    assert!(rig.is_closed(client));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// Each client has its own node, so every read must show just that client's last write.
    #[test]
    fn pipelines_read_their_own_writes_however_they_are_cut(
        plans in prop::array::uniform3(prop::collection::vec(any::<bool>(), 1..60)),
        seed: u64,
        limit in 1..20usize,
    ) {
        let rig = &mut Rig::with(|settings| settings.outstanding_limit = limit);
        let clients = [0, 1, 2].map(|shard| rig.connect(shard));
        let scripts = [0, 1, 2].map(|index| {
            let path = format!("/{index}");
            rig.call(clients[index], &create(&path, &[0]));
            let steps = plans[index].iter().zip(1u8..);
            let frames = steps.map(|(&writes, n)| if writes { set(n.into(), &path, &[n]) } else { get(n.into(), &path) });
            frames.flatten().collect::<Vec<u8>>()
        });
        let mut random = fastrand::Rng::with_seed(seed); let mut unsent = scripts.each_ref().map(Vec::as_slice);
        let mut in_flight = Vec::new();
        while unsent.iter().any(|bytes| !bytes.is_empty()) || !in_flight.is_empty() {
            let index = random.usize(..3);
            let piece = &unsent[index][..random.usize(..200).min(unsent[index].len())];
            unsent[index] = &unsent[index][piece.len() - rig.offer(clients[index], piece).len()..];
            let count = random.usize(..=in_flight.len());
            rig.commit_these(in_flight.drain(..count));
            in_flight.extend(rig.submissions());
        }
        for (client, plan) in clients.into_iter().zip(&plans) {
            let heard = rig.messages(client); let mut value = 0;
            prop_assert_eq!(heard.len(), plan.len());
            for ((message, &writes), n) in heard.iter().zip(plan).zip(1u8..) {
                prop_assert_eq!(message.outcome(), ok(n.into()));
                if writes { value = n } else { prop_assert_eq!(message.data(), [value]) }
            }
            let stats = rig.shard(client).stats();
            prop_assert_eq!((stats.outstanding, stats.buffered_bytes), (0, 0));
        }
    }
}
