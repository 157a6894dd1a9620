"""What was acknowledged is there after a crash, and damage is never passed over."""

import contextlib
import os
import random
import re

import pytest

from harness import Closed, Err, Kind, ops, wait_for
from harness.files import (
    LOG_HEADER,
    flip_bit,
    log_records,
    overwrite,
    plant_snapshot,
    progress_file,
)
from harness.load import churn
from harness.server import file_zxid
from harness.trees import SUPERUSER_CONFIG, read_all, read_tree

pytestmark = pytest.mark.both_drivers


def acknowledged(client, sent):
    """How many of the requests in flight were answered before the connection ended."""
    count = 0
    with contextlib.suppress(Closed):
        while count < sent:
            assert client.receive().err == Err.OK
            count += 1
    return count


def test_kill_under_load_loses_nothing_acknowledged(lab):
    server = lab.server(config={"snapCount": 500, "preAllocSize": 256}).start()
    chance = random.Random(1)
    kept = {}
    for crash in range(6):
        clients = {f"/{crash}-{index}": server.connect() for index in range(4)}
        for root, client in clients.items():
            client.ok(ops.create(root))
        for root, client in clients.items():
            data = bytes(chance.choice([10, 700, 3000]))
            pairs = ((ops.create(f"{root}/{n}", data), ops.set_data(root, b"")) for n in range(300))
            client.send(*(ops.multi(*pair) for pair in pairs))
        early = acknowledged(client, chance.randrange(1, 100))
        server.kill()
        counts = {root: acknowledged(each, 300) for root, each in clients.items() if each != client}
        counts[root] = early + acknowledged(client, 300 - early)
        seen = max(client.last_zxid for client in clients.values())

        reader = server.start().connect(last_zxid=seen)
        for root, count in counts.items():
            names, stat = reader.ok(ops.get_children2(root))
            assert stat.version >= count
            assert sorted(map(int, names)) == list(range(stat.version)), "whole multis, in order"
            kept[root] = stat
        assert {root: reader.ok(ops.exists(root)) for root in kept} == kept


@pytest.mark.own_behaviour
def test_a_restart_from_a_snapshot_taken_under_load_changes_nothing(lab):
    server = lab.server(config={**SUPERUSER_CONFIG, "snapCount": 200}).start()
    churn(server, "/churn", rounds=60)
    wait_for(lambda: file_zxid(server.snapshots()[-1]) > 0, "a snapshot")
    expected = read_all(server)
    server.kill()
    assert read_all(server.start()) == expected


def write_until_closed(server, limit):
    client = server.connect()
    written = []
    with contextlib.suppress(Closed):
        for index in range(limit):
            written.append(client.ok(ops.create(f"/n{index}", os.urandom(50_000))))
    return written


@pytest.mark.own_behaviour
@pytest.mark.parametrize("has_log_disk", [False, True], ids=["one disk", "a disk for the log"])
def test_the_oldest_history_goes_before_the_disk_fills(lab, small_disk, has_log_disk):
    server = lab.server(config={} if has_log_disk else {"dataLogDir": None})
    small_disk(server, server.log_dir if has_log_disk else server.data_dir).unlink()
    client = server.start().connect()
    client.ok(ops.create("/value"))
    for number in range(1200):
        client.ok(ops.set_data("/value", b"%d" % number + bytes(100_000)))
    server.wait_for_log("disk space is short")
    server.kill()
    assert server.start().connect().ok(ops.get_data("/value"))[0].startswith(b"1199")


@pytest.mark.own_behaviour
def test_a_full_log_disk_stops_the_server_and_loses_nothing(lab, small_disk):
    server = lab.server(config={"ringkeeper.purgeWhenShort": "false"})
    ballast = small_disk(server, server.log_dir)
    written = write_until_closed(server.start(), limit=400)
    assert 80 < len(written) < 400
    assert server.wait_for_exit() > 0
    assert re.search("No space left|disk full", server.last_log())
    assert "panicked" not in server.last_log()

    ballast.unlink()
    client = server.start().connect()
    client.all_ok(map(ops.exists, written))
    client.ok(ops.create("/after"))


def test_a_full_snapshot_disk_is_reported_and_loses_nothing(lab, small_disk):
    server = lab.server(config={"snapCount": 40})
    ballast = small_disk(server, server.data_dir)
    written = write_until_closed(server.start(), limit=250)
    server.wait_for_log("No space left")
    server.kill()

    ballast.unlink()
    server.start().connect().all_ok(map(ops.exists, written))


@pytest.fixture
def crashed(lab):
    """A server whose one log creates /n0 to /n99, killed as if during the last of those writes."""
    server = lab.server().start()
    client = server.connect()
    for index in range(99):
        client.ok(ops.create(f"/n{index}", b"x" * 2000))
    # A write that the record vouches for cannot have been torn. ZooKeeper keeps no record.
    record = progress_file(server)
    earlier = record.read_bytes() if record.exists() else None
    client.ok(ops.create("/n99", b"x" * 2000))
    server.kill()
    if earlier:
        record.write_bytes(earlier)
    return server


def assert_recovers(server, nodes):
    expected = {f"n{index}" for index in range(nodes)} | {"zookeeper"}
    client = server.start().connect()
    assert set(client.ok(ops.get_children("/"))) == expected
    client.ok(ops.create("/after"))
    server.kill()
    assert set(server.start().connect().ok(ops.get_children("/"))) == expected | {"after"}


@pytest.mark.parametrize("kept", [3, 10, 40, 1500, -1])
def test_a_log_that_ends_in_part_of_a_record_recovers(crashed, kept):
    log = crashed.txn_logs()[-1]
    os.truncate(log, log_records(log)[-1][kept])
    assert_recovers(crashed, nodes=99)


@pytest.mark.own_behaviour
@pytest.mark.parametrize("lost", ["first", "middle", "last"])
def test_a_last_write_that_lacks_a_sector_recovers(crashed, lost):
    log = crashed.txn_logs()[-1]
    record = log_records(log)[-1]
    sector = record[{"first": 0, "middle": 1000, "last": -1}[lost]] // 512 * 512
    start = max(sector, record.start)
    overwrite(log, start, bytes(sector + 512 - start))
    assert_recovers(crashed, nodes=99)


@pytest.mark.own_behaviour
@pytest.mark.parametrize(
    "content", [b"", LOG_HEADER[:7], LOG_HEADER, bytes(4096)], ids=lambda content: len(content)
)
def test_a_newest_log_without_records_recovers(crashed, content):
    log = crashed.txn_logs()[-1]
    log.with_name(f"log.{file_zxid(log) + len(log_records(log)):x}").write_bytes(content)
    assert_recovers(crashed, nodes=100)


@pytest.mark.own_behaviour
@pytest.mark.parametrize(
    "place", [7, 9, 11, 500, -1], ids=["checksum", "long length", "length", "data", "end mark"]
)
def test_damage_inside_a_log_stops_the_start_and_names_the_place(crashed, place):
    log = crashed.txn_logs()[-1]
    record = log_records(log)[50]
    flip_bit(log, record[place])
    damaged = log.read_bytes()

    assert crashed.launch().wait_for_exit() > 0
    assert log.name in crashed.last_log()
    assert re.search(rf"\b{record.start}\b", crashed.last_log())
    assert log.read_bytes() == damaged


def test_a_missing_log_stops_the_start(crashed):
    for path in ("/second", "/third"):
        crashed.start().connect().ok(ops.create(path))
        crashed.kill()
    for snapshot in crashed.snapshots()[1:]:
        snapshot.unlink()
    crashed.txn_logs()[1].unlink()
    assert crashed.launch().wait_for_exit() > 0


@pytest.mark.own_behaviour
@pytest.mark.parametrize("damage", ["cut short", "flipped bit"])
def test_an_older_snapshot_replaces_a_damaged_one(lab, damage):
    server = lab.server(config={**SUPERUSER_CONFIG, "snapCount": 100}).start()
    churn(server, "/churn", rounds=20)
    wait_for(lambda: len(server.snapshots()) > 1, "a snapshot")
    expected = read_all(server)
    server.stop()
    newest = server.snapshots()[-1]
    if damage == "cut short":
        os.truncate(newest, newest.stat().st_size // 2)
    else:
        flip_bit(newest, newest.stat().st_size - 100)
    assert read_all(server.start()) == expected


@pytest.mark.own_behaviour
def test_closing_a_session_with_megabytes_of_ephemerals_leaves_a_readable_log(lab):
    server = lab.server().start()
    client = server.connect()
    client.all_ok(ops.create(f"/{n:01000}", flags=ops.EPHEMERAL) for n in range(5000))
    client.ok(ops.close_session())
    expected = read_tree(server.connect())
    assert expected["/"].stat.children == 1
    server.kill()
    assert read_tree(server.start().connect()) == expected
    assert read_tree(server.restart(Kind.ZOOKEEPER).connect()) == expected


def test_a_sequence_counter_at_its_end_behaves_as_zookeepers(lab):
    def outcome(server):
        plant_snapshot(server.data_dir, {"/q": 2**31 - 2})
        client = server.start().connect()
        creates = [ops.create("/q/n", b"%d" % n, flags=ops.SEQUENTIAL) for n in range(4)]
        replies = [client.call(create) for create in creates]
        tree = read_tree(server.restart().connect(), "/q")
        return replies, {path: (node.data, node.stat.cversion) for path, node in tree.items()}

    assert outcome(lab.server()) == outcome(lab.server(Kind.ZOOKEEPER))
