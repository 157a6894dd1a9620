//! A shard goes on serving while it looks up the events of a very large closeSession or multi.

use EventKind::{ChildrenChanged, Created, Deleted};
use proto::write::{Create, Write};
use testkit::SLICE_LEN;

use super::watches::set_watches;
use super::*;

const EPHEMERALS: usize = 3 * SLICE_LEN + 1;

impl Rig {
    /// The batches that close a session which owns all the children of `/e`. No shard has them yet.
    fn large_close(&mut self) -> Vec<Batch> {
        let owner = self.owner_of_many();
        self.close_of(owner)
    }

    fn owner_of_many(&mut self) -> ConnId {
        let owner = self.connect(2);
        ["/e", "/other"].into_iter().for_each(|path| drop(self.call(owner, &create(path, b""))));
        for number in 0..EPHEMERALS {
            self.call(owner, &create_with(&format!("/e/{number}"), b"", Acl::OPEN, Create::EPHEMERAL));
        }
        owner
    }

    fn close_of(&mut self, owner: ConnId) -> Vec<Batch> {
        self.send(owner, &request(1, OpCode::CloseSession, |_| {}));
        let submissions = self.submissions();
        self.replica.commit(submissions)
    }

    fn give(&mut self, batches: &[Batch]) {
        self.shards.iter_mut().for_each(|shard| shard.apply(batches, START));
    }

    /// What the client is sent for a request, with no round of the shard in between.
    fn at_once(&mut self, client: ConnId, request: &[u8]) -> Vec<ServerFrame> {
        let (slot, mut sent) = (client.slot as usize, Vec::new());
        self.shard(client).receive(slot, request, LookupHint::default(), START);
        self.shard(client).flush(slot, |bytes| {
            sent.extend_from_slice(bytes);
            bytes.len()
        });
        split_frames(&sent).iter().map(|frame| ServerFrame::decode(frame)).collect()
    }
}

#[test]
fn only_reads_that_the_close_leaves_alone_are_answered_between_its_slices() {
    let rig = &mut Rig::new();
    let [watcher, bystander, of_child, of_parent, of_later, resuming] =
        [0; 6].map(|shard| rig.connect(shard));
    let writer = rig.connect(1);
    let close = rig.large_close();
    rig.call(watcher, &with_number(1, OpCode::AddWatch, "/e", 1));
    rig.call(watcher, &read(1, OpCode::GetChildren, "/e", true));
    let before = rig.zxid();
    rig.give(&close);
    rig.shards[0].work(START);
    assert_eq!(rig.at_once(watcher, &[]).len(), SLICE_LEN + 1);

    // A shard without watches has no need to hold anything.
    rig.send(writer, &create("/later", b""));
    let submissions = rig.submissions();
    let later = rig.replica.commit(submissions);
    rig.give(&later);
    assert_eq!(rig.at_once(writer, &[])[0].outcome(), ok(1));

    let unchanged = [get(1, "/other"), ping(), read(2, OpCode::Exists, "/other/none", true)].concat();
    assert_eq!(rig.at_once(bystander, &unchanged).len(), 3);
    for (client, request) in [
        (of_child, read(1, OpCode::Exists, "/e/7", true)),
        (of_parent, read(1, OpCode::GetChildren, "/e", false)),
        (of_later, get(1, "/later")),
        (resuming, set_watches(before, [&["/e/7"], &[], &[], &[], &[]])),
    ] {
        assert_eq!(rig.at_once(client, &request), []);
    }
    rig.work();
    assert_eq!(rig.messages(watcher).len(), EPHEMERALS - SLICE_LEN);
    assert_eq!(rig.outcomes(of_child), [(1, ErrorCode::NoNode)]);
    assert_eq!(rig.messages(of_parent)[0].body().i32(), Ok(0));
    assert_eq!(rig.outcomes(of_later), [ok(1)]);
    assert_eq!(rig.messages(resuming).len(), 2, "an event and the reply");
}

#[test]
fn a_handshake_and_a_transfer_wait_for_the_held_batches() {
    let rig = &mut Rig::new();
    let (watcher, other) = (rig.connect(0), rig.connect(1));
    let close = rig.large_close();
    rig.call(watcher, &read(1, OpCode::Exists, "/other", true));
    let last_zxid_seen = Zxid(rig.zxid() + 1);
    rig.give(&close);
    assert!(rig.shards[0].begin_transfer(watcher) && rig.shards[0].offer(watcher).is_none());
    assert!(rig.shards[1].begin_transfer(other));
    let offer = rig.shards[1].offer(other).unwrap();
    assert!(rig.shards[0].expect(offer, START).is_none());
    let newcomer = rig.open(0);
    rig.greet(newcomer, ConnectRequest { last_zxid_seen, ..HELLO });
}

#[test]
fn a_change_of_service_is_not_held() {
    let rig = &mut Rig::new();
    let watcher = rig.connect(0);
    let close = rig.large_close();
    rig.call(watcher, &read(1, OpCode::GetChildren, "/e", true));
    rig.call(watcher, &read(1, OpCode::Exists, "/e/7", true));
    let zxid = rig.zxid() + 1;
    rig.give(&close);
    let items = vec![Item::ServingState(ServingState::Suspended { since: START })];
    rig.give(&[Batch { items, ..Batch::default() }]);
    let told = rig.at_once(watcher, &ping());
    assert_eq!(told.len(), 2);
    assert!(
        told.contains(&event(Deleted, "/e/7", zxid)) && told.contains(&event(ChildrenChanged, "/e", zxid))
    );
}

#[test]
fn a_restore_of_watches_that_is_under_way_misses_no_event_of_a_slice() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let close = rig.large_close();
    let paths = Vec::from_iter((0..EPHEMERALS).map(|number| format!("/e/{number}")));
    // The first turn ends among these.
    let mut all = vec!["/other"; 9000];
    all.extend(paths.iter().map(String::as_str));
    let restore = set_watches(rig.zxid(), [&all, &[], &[], &[], &[]]);
    assert_eq!(rig.at_once(client, &restore), []);
    rig.give(&close);
    rig.work();
    assert_eq!(rig.messages(client).len(), EPHEMERALS + 1);
}

#[test]
fn the_events_of_a_large_multi_are_looked_up_in_slices() {
    let rig = &mut Rig::new();
    let [writer, watcher, bystander, of_passing] = [0; 4].map(|shard| rig.connect(shard));
    ["/m", "/other"].into_iter().for_each(|path| drop(rig.call(writer, &create(path, b""))));
    rig.call(watcher, &with_number(1, OpCode::AddWatch, "/m", 1));
    let zxid = rig.zxid() + 1;
    let paths = Vec::from_iter((0..2 * SLICE_LEN).map(|number| format!("/m/{number}")));
    let creates = Vec::from_iter(paths.iter().map(|path| create(path, b"")));
    let mut parts =
        Vec::from_iter(creates.iter().map(|frame| Write::decode(OpCode::Create, &frame[12..]).unwrap()));
    parts.push(Write::Delete { path: "/m/0".into(), version: -1 });
    let multi = request(1, OpCode::Multi, |out| Write::Multi(parts).encode(out));
    rig.send(writer, &[multi, get(2, "/m/1")].concat());
    let submissions = rig.submissions();
    let batches = rig.replica.commit(submissions);
    let counted: usize = batches.iter().map(Batch::memory_len).sum();
    assert!(counted > 4 * SLICE_LEN * size_of::<Item>());
    rig.give(&batches);
    rig.shards[0].work(START);

    let mut told = rig.at_once(watcher, &[]);
    assert_eq!(told.len(), SLICE_LEN);
    assert_eq!(rig.at_once(bystander, &get(1, "/other"))[0].outcome(), ok(1));
    assert_eq!(rig.at_once(of_passing, &read(1, OpCode::Exists, "/m/0", true)), []);
    rig.work();
    told.extend(rig.messages(watcher));
    let due = paths.iter().map(|path| event(Created, path, zxid)).chain([event(Deleted, "/m/0", zxid)]);
    assert_eq!(told, Vec::from_iter(due));
    assert_eq!(rig.outcomes(of_passing), [(1, ErrorCode::NoNode)]);
    assert_eq!(rig.outcomes(writer), [ok(1), ok(2)]);
}

#[test]
fn a_view_from_before_held_batches_does_not_replace_theirs() {
    let rig = &mut Rig::new();
    let (watcher, writer) = (rig.connect(0), rig.connect(1));
    rig.call(watcher, &read(1, OpCode::Exists, "/none", true));
    let owner = rig.owner_of_many();
    rig.send(writer, &create("/earlier", b""));
    let submissions = rig.submissions();
    let mut batches = rig.replica.commit(submissions);
    batches.extend(rig.close_of(owner));
    // This makes the shard apply all that it holds.
    batches.push(Batch { items: vec![Item::ServingState(ServingState::Serving)], ..Batch::default() });
    rig.give(&batches);
    assert_eq!(rig.at_once(watcher, &get(1, "/e/7"))[0].outcome(), (1, ErrorCode::NoNode));
}
