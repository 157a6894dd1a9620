"""Order across cores. Connections go to three shards in turn, so neighbours never share one."""

import time

import pytest

from harness import Acl, Closed, Err, Event, EventType, ops
from harness.load import repeating
from harness.records import READ

ROUNDS = 200


@pytest.fixture
def clients(server):
    return [server.connect() for _ in range(6)]


def writing(client, path, zxids=None, depth=5):
    """Keeps changing `path`, and adds each change's zxid to `zxids`."""
    zxids = [] if zxids is None else zxids
    burst = [ops.set_data(path, b"")] * depth
    return repeating(lambda: zxids.extend(stat.mzxid for stat in client.all_ok(burst)))


def test_no_client_sees_a_change_before_its_event(clients, root):
    writer, *watchers = clients
    for version in range(1, ROUNDS):
        for watcher in watchers:
            watcher.ok(ops.get_data(root, watch=True))
        writer.send(ops.set_data(root, b""))
        for watcher in watchers:
            watcher.send(*[ops.exists(root)] * 3)
        for watcher in watchers:
            for _ in range(3):
                assert (watcher.receive().value.version == version) == bool(watcher.events)
        change = Event(writer.receive().zxid, EventType.CHANGED, root)
        assert [watcher.next_event() for watcher in watchers] == [change] * len(watchers)


def test_a_writer_gets_its_event_first_and_each_reply_has_its_own_zxid(clients, root):
    client = clients[0]
    with writing(clients[1], "/"):
        client.send(*[ops.exists(root, watch=True), ops.set_data(root, b"")] * ROUNDS)
        for _ in range(ROUNDS):
            _, event, reply = (client.next_message() for _ in range(3))
            assert event == Event(reply.zxid, EventType.CHANGED, root)
            assert reply.zxid == reply.value.mzxid


def test_a_watch_fires_for_the_very_next_change_after_its_read(clients, root):
    writer, *watchers = clients
    zxids, seen = [], []
    with writing(writer, root, zxids):
        for turn in range(ROUNDS):
            watcher = watchers[turn % len(watchers)]
            _, stat = watcher.ok(ops.get_data(root, watch=True))
            assert not watcher.events, "an event overtook the reply that set its watch"
            seen.append((stat.version, watcher.next_event().zxid))
    assert seen == [(version, zxids[version]) for version, _ in seen]


def test_a_restored_watch_catches_up_or_fires_for_the_very_next_change(clients, root):
    writer, *watchers = clients
    for turn in range(ROUNDS):
        watcher = watchers[turn % len(watchers)]
        known = writer.ok(ops.set_data(root, b"")).mzxid
        writer.send(ops.set_data(root, b""))
        restored = watcher.call(ops.set_watches(known, data=[root]))
        changed = writer.receive().zxid
        caught_up = restored.zxid >= changed
        assert watcher.take_events() == [Event(-1 if caught_up else changed, 3, root)]


def test_a_read_sees_its_connections_earlier_writes_and_not_its_later_ones(clients, root):
    for index, client in enumerate(clients):
        path = client.ok(ops.create(f"{root}/{index}"))
        client.send(*[ops.set_data(path, b""), ops.exists(path), ops.ping()] * ROUNDS)
    for client in clients:
        for version in range(1, ROUNDS + 1):
            written, read, _ = (client.receive().value for _ in range(3))
            assert read == written
            assert read.version == version


def test_what_one_client_was_told_every_other_sees(clients, root):
    writer, *readers = clients
    for _ in range(ROUNDS):
        stat = writer.ok(ops.set_data(root, b""))
        for reader in readers:
            reader.send(ops.exists(root))
        assert [reader.receive().value for reader in readers] == [stat] * len(readers)


def test_reads_never_go_back_in_time_from_one_connection_to_another(clients, root):
    writer, *readers = clients
    with writing(writer, root):
        versions = [reader.ok(ops.exists(root)).version for reader in readers * ROUNDS]
    assert versions == sorted(versions)
    assert versions[0] < versions[-1]


def test_a_zxid_just_seen_is_accepted_at_connect(server, clients, root):
    session = clients[1].session
    for _ in range(ROUNDS // 2):
        fresh = server.dial()
        stat = clients[0].ok(ops.set_data(root, b""))
        with fresh.handshake(session, last_zxid=stat.mzxid):
            assert fresh.ok(ops.exists(root)) == stat


def test_a_multi_is_seen_whole(clients, root):
    writer, *readers = clients
    paths = writer.all_ok(ops.create(f"{root}/{name}") for name in "ab")
    both = ops.multi(*(ops.set_data(path, b"") for path in paths))
    with repeating(lambda: writer.all_ok([both] * 5)):
        for reader in readers * (ROUNDS // 5):
            first, second = reader.all_ok(map(ops.exists, paths))
            assert second.version >= first.version


def test_failed_writes_syncs_and_a_close_keep_their_places(clients, root):
    turn = [ops.set_data(root, b""), ops.create(root), ops.sync(root), ops.delete(root, 10**6)]
    for client in clients:
        client.send(*turn * 50, ops.close_session())
    write_zxids = []
    for client in clients:
        replies = [client.receive() for _ in range(201)]
        codes = [Err.OK, Err.NODE_EXISTS, Err.OK, Err.BAD_VERSION] * 50 + [Err.OK]
        assert [reply.err for reply in replies] == codes
        zxids = [reply.zxid for reply in replies]
        assert zxids == sorted(zxids)
        write_zxids += [zxid for index, zxid in enumerate(zxids) if index % 4 != 2]
        assert client.read_to_end() == b""
    assert len(set(write_zxids)) == len(write_zxids)


def test_a_write_is_checked_after_the_uncommitted_ones_before_it(clients, root):
    parent, child = f"{root}/parent", f"{root}/parent/child"
    story = [
        (ops.create(parent), Err.OK),
        (ops.create(child), Err.OK),
        (ops.delete(parent), Err.NOT_EMPTY),
        (ops.set_data(child, b"", version=0), Err.OK),
        (ops.delete(child, version=0), Err.BAD_VERSION),
        (ops.delete(child, version=1), Err.OK),
        (ops.delete(parent), Err.OK),
        (ops.create(child), Err.NO_NODE),
    ] * 50
    replies = clients[0].pipeline(request for request, _ in story)
    assert [reply.err for reply in replies] == [code for _, code in story]


def test_one_of_several_racing_conditional_writes_wins(clients, root):
    for version in range(ROUNDS // 2):
        for client in clients:
            client.send(ops.set_data(root, b"", version))
        codes = sorted(client.receive().err for client in clients)
        assert codes == [Err.BAD_VERSION] * 5 + [Err.OK]


@pytest.mark.own_behaviour
def test_a_write_behind_a_set_acl_is_checked_against_the_new_acl(clients, root):
    for index in range(50):
        path = f"{root}/{index}"
        lock = ops.set_acl(path, [Acl(READ, "world", "anyone")])
        replies = clients[0].pipeline([ops.create(path), lock, ops.set_data(path, b"")])
        assert [reply.err for reply in replies] == [Err.OK, Err.OK, Err.NO_AUTH]


@pytest.mark.own_behaviour
def test_work_from_a_replaced_connection_never_follows_work_from_the_new_one(server, root):
    old = server.connect()
    for _ in range(30):
        new = server.dial()
        old.send(*[ops.set_data(root, b"old")] * 300)
        new.handshake(old.session).ok(ops.set_data(root, b"new"))
        old.read_to_end()
        assert new.all_ok([ops.multi(), ops.get_data(root)])[1][0] == b"new"
        old = new


def test_a_backlog_does_not_expire_a_client_that_pings(server, clients, root):
    pinger = server.connect(timeout_ms=2000)
    pinger.ok(ops.create(f"{root}/alive", flags=ops.EPHEMERAL))
    flood = [ops.set_data(root, bytes(1000))] * 2000
    with repeating(*(lambda client=client: client.all_ok(flood) for client in clients[:3])):
        # Pings go out on time whether or not the earlier ones were answered.
        for _ in range(25):
            pinger.send(ops.ping())
            time.sleep(0.2)
        for _ in range(25):
            pinger.receive()
        assert pinger.ok(ops.exists(f"{root}/alive")).owner == pinger.session.id


@pytest.mark.own_behaviour
def test_a_watcher_that_never_reads_is_dropped_once_its_events_pile_up(lab):
    server = lab.server(config={"forceSync": "no", "ringkeeper.clientBufferBytes": 4 << 20}).start()
    deaf, writer = server.connect(), server.connect()
    path = writer.ok(ops.create("/" + "n" * 100_000))
    deaf.ok(ops.add_watch(path, 0))
    for _ in range(300):
        writer.all_ok([ops.set_data(path, b"")] * 10)
        if server.srvr()["Connections"] == "2":
            break
    with pytest.raises(Closed):
        deaf.take_events()
    server.connect(deaf.session).ok(ops.ping())
