use EventKind::{ChildrenChanged, Created, DataChanged, Deleted};
use proto::{Identity, Perms};

use super::*;
use crate::stats::WatchCounts;

fn add_watch(path: &str, recursive: bool) -> Vec<u8> {
    with_number(1, OpCode::AddWatch, path, recursive.into())
}

pub fn set_watches(zxid: i64, lists: [&[&str]; 5]) -> Vec<u8> {
    request(-8, OpCode::SetWatches2, |out| {
        out.put_i64(zxid);
        lists.iter().for_each(|list| out.put_vector(list, |path, out| out.put_text(path)));
    })
}

#[test]
fn each_kind_of_watch_hears_its_own_events() {
    let rig = &mut Rig::new();
    let [writer, exists, failed, child, persistent, recursive, all] =
        [0, 1, 2, 0, 1, 2, 1].map(|n| rig.connect(n));
    rig.call(exists, &read(1, OpCode::Exists, "/a", true));
    rig.call(failed, &read(1, OpCode::GetData, "/a", true));
    for (client, is_recursive) in [(persistent, false), (recursive, true), (all, false), (all, true)] {
        rig.call(client, &add_watch("/a", is_recursive));
    }
    rig.call(all, &add_watch("/", true));
    rig.call(all, &read(1, OpCode::Exists, "/a", true));
    let start = rig.zxid();
    rig.call(writer, &create("/a", b""));
    rig.call(child, &read(1, OpCode::GetChildren, "/a", true));
    for write in [set(1, "/a", b""), create("/a/b", b""), create("/ab", b""), delete("/a/b")] {
        rig.call(writer, &write);
    }

    let history = [
        event(Created, "/a", start + 1),
        event(DataChanged, "/a", start + 2),
        event(Created, "/a/b", start + 3),
        event(ChildrenChanged, "/a", start + 3),
        event(Created, "/ab", start + 4),
        event(Deleted, "/a/b", start + 5),
        event(ChildrenChanged, "/a", start + 5),
    ];
    for (client, expected) in [
        (exists, &[0][..]),
        (failed, &[]),
        (child, &[3]),
        (persistent, &[0, 1, 3, 6]),
        (recursive, &[0, 1, 2, 5]),
        (all, &[0, 1, 2, 3, 4, 5, 6]),
    ] {
        assert_eq!(rig.messages(client), expected.iter().map(|&n| history[n].clone()).collect::<Vec<_>>());
    }
}

#[test]
fn a_deletion_is_told_once_and_uses_up_both_watches() {
    let rig = &mut Rig::new();
    let writer = rig.connect(0);
    let watcher = rig.connect(1);
    rig.call(writer, &create("/a", b""));
    for opcode in [OpCode::GetData, OpCode::Exists, OpCode::GetChildren] {
        rig.call(watcher, &read(1, opcode, "/a", true));
    }
    assert_eq!(rig.shards[1].stats().watches, WatchCounts { data: 1, child: 1, paths: 1, connections: 1 });
    rig.call(writer, &delete("/a"));
    assert_eq!(rig.messages(watcher), [event(Deleted, "/a", rig.zxid())]);
    assert_eq!(rig.shards[1].stats().watches, WatchCounts::default());
}

#[test]
fn an_event_that_may_not_be_read_still_uses_up_its_watch() {
    let rig = &mut Rig::new();
    let writer = rig.connect(0);
    let watcher = rig.connect(1);
    rig.call(watcher, &read(1, OpCode::Exists, "/a", true));
    rig.call(
        writer,
        &create_with("/a", b"", &[Acl { perms: Perms::ALL, who: Identity::new("ip", "10.0.0.1") }], 0),
    );
    assert_eq!(rig.call(watcher, &read(1, OpCode::Exists, "/a", true)).outcome(), (1, ErrorCode::NoAuth));
    assert!(!rig.shards[1].has_watches());
}

#[test]
fn restored_watches_catch_up_before_the_reply() {
    let rig = &mut Rig::new();
    let writer = rig.connect(0);
    let client = rig.connect(1);
    for write in [create("/old", b""), create("/new", b"")] {
        rig.call(writer, &write);
    }
    let paths = &["/old", "/new", "/no"][..];
    rig.send(client, &set_watches(rig.zxid() - 1, [paths, &["/old", "/no"], paths, &["/new"], &["/no"]]));
    let mut heard = rig.messages(client);
    assert_eq!(heard.pop().unwrap().outcome(), ok(-8));
    let missed = [
        (DataChanged, "/new"),
        (Deleted, "/no"),
        (Created, "/old"),
        (ChildrenChanged, "/new"),
        (Deleted, "/no"),
    ];
    assert_eq!(heard, missed.map(|(kind, path)| event(kind, path, -1)));
    assert_eq!(rig.shards[1].stats().watches, WatchCounts { data: 4, child: 2, paths: 3, connections: 1 });
}

#[test]
fn watches_are_checked_and_removed_by_type() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let other = rig.connect(0);
    rig.call(other, &read(1, OpCode::GetChildren, "/", true));
    for watch in [read(1, OpCode::GetData, "/", true), add_watch("/", false), add_watch("/", true)] {
        rig.call(client, &watch);
    }
    let mut finds = |opcode, which| rig.call(client, &with_number(1, opcode, "/", which)).outcome() == ok(1);
    assert_eq!(
        [1, 2, 3, 4, 5].map(|which| finds(OpCode::CheckWatches, which)),
        [false, true, true, true, true]
    );
    assert_eq!(
        [2, 2, 4, 3, 3].map(|which| finds(OpCode::RemoveWatches, which)),
        [true, false, true, true, false]
    );
    assert_eq!(rig.shards[0].stats().watches, WatchCounts { child: 1, ..WatchCounts::default() });
}

#[test]
fn a_recursive_watch_hears_from_ten_thousand_levels_down() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.call(client, &add_watch(&"/d".repeat(5000), true));
    rig.call(client, &add_watch("/shorter", true));
    let path = "/d".repeat(10_000);
    let items = vec![Item::Event { zxid: Zxid(1), kind: Created, path: 0..path.len(), acl: None }];
    rig.publish(&Batch { items, bytes: path.clone().into_bytes(), ..Batch::default() });
    assert_eq!(rig.messages(client), [event(Created, &path, 1)]);
}

#[test]
fn many_watches_are_listed_and_dropped_a_slice_at_a_time() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let bystander = rig.connect(0);
    let paths: Vec<_> = (0..10_000).map(|n| format!("/{n}")).collect();
    let paths: Vec<_> = paths.iter().map(String::as_str).collect();
    rig.call(client, &set_watches(0, [&[], &paths, &[], &[], &[]]));
    let shard = &mut rig.shards[0];
    let pages = std::iter::successors(Some(shard.page_of_watches(None)), |page| {
        page.next_after.map(|after| shard.page_of_watches(Some(after)))
    });
    let lens: Vec<_> = pages.map(|page| page.watches.len()).collect();
    assert!(lens.len() > 1 && lens.iter().sum::<usize>() == 10_000);

    shard.hang_up(client.slot as usize);
    shard.work(START);
    assert!(shard.has_work() && shard.has_watches());
    assert_eq!(rig.call(bystander, &create("/9999", b"")).outcome(), ok(1));
    assert_eq!(rig.shards[0].stats().watches, WatchCounts::default());
}

#[test]
fn a_change_in_the_middle_of_a_long_restore_is_not_missed() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let writer = rig.connect(1);
    let paths = [&["/first"][..], &["/x"; 9000], &["/last"]].concat();
    rig.shards[0].receive(
        client.slot as usize,
        &set_watches(0, [&[], &paths, &[], &[], &[]]),
        LookupHint::default(),
        START,
    );
    assert_eq!(rig.shards[0].stats().watches.data, 2, "the first turn leaves the last path");
    rig.send(writer, &[create("/first", b""), create("/last", b"")].concat());
    rig.commit();
    let heard = rig.messages(client);
    assert_eq!(heard[..2], [event(Created, "/first", rig.zxid() - 1), event(Created, "/last", -1)]);
    assert_eq!(heard[2].outcome(), ok(-8));
}

#[test]
fn lists_before_a_null_one_are_restored() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let restore = request(-8, OpCode::SetWatches, |out| {
        out.put_i64(0);
        out.put_vector(&["/"], |path, out| out.put_text(path));
        out.put_i32(-1);
        out.put_vector(&["/"], |path, out| out.put_text(path));
    });
    assert_eq!(rig.call(client, &restore).outcome(), (-8, ErrorCode::MarshallingError));
    assert_eq!(rig.shards[0].stats().watches, WatchCounts { data: 1, child: 0, paths: 1, connections: 1 });
}
