"""A server knows how far its log reached, and never serves a tree that lacks part of it."""

import pytest

from harness import Kind, Server, ops, wait_for
from harness.commands import repair
from harness.files import (
    log_records,
    overwrite,
    set_aside,
    stored,
    wait_until_recorded,
)
from harness.replicas import assert_identical, has_logged

pytestmark = pytest.mark.own_behaviour

OURS = Kind.RINGKEEPER


def write(server, names):
    client = server.connect()
    client.all_ok(ops.create(f"/{name}", b"x" * 2000) for name in names)
    wait_until_recorded(server, client.last_zxid)


def written(server):
    names = server.connect().ok(ops.get_children("/"))
    return sorted(int(name) for name in names if name != "zookeeper")


def assert_refuses_to_start(server, words):
    before = stored(server)
    assert server.launch().wait_for_exit() > 0
    assert words in server.last_log()
    assert stored(server) == before


def zero_a_sector(log):
    """In the last record, where it looks just like a torn write."""
    overwrite(log, log_records(log)[-1][1000] // 512 * 512, bytes(512))


def unlink_all(logs):
    for log in logs:
        log.unlink()


@pytest.mark.parametrize("end", [Server.stop, Server.kill], ids=["SIGTERM", "kill -9"])
@pytest.mark.parametrize(
    ("damage", "sound"),
    [(lambda logs: zero_a_sector(logs[-1]), 19), (unlink_all, 10)],
    ids=["zeroed sector", "lost log"],
)
def test_a_standalone_server_that_lost_writes_starts_only_if_overruled(lab, end, damage, sound):
    server = lab.server().start()
    write(server, range(10))
    # A run may write two logs: the server moves to a spare file once that is ready.
    first_run = server.txn_logs()
    write(server.restart(), range(10, 20))
    end(server)
    damage([log for log in server.txn_logs() if log not in first_run])
    assert_refuses_to_start(server, "ringkeeper repair overrule")

    assert "lost for good" in repair("overrule", server).stdout
    assert set_aside(server)
    assert written(server.start()) == list(range(sound))
    write(server, [99])
    assert written(server.restart()) == [*range(sound), 99]


@pytest.mark.parametrize("key", ["dataLogDir", "dataDir"])
def test_a_standalone_server_with_a_wrong_directory_is_whole_once_that_is_corrected(lab, key):
    server = lab.server().start()
    write(server, range(10))
    server.stop()
    right, server.config[key] = server.config[key], server.home / "wrong"
    assert_refuses_to_start(server, key)
    server.config[key] = right
    assert written(server.start()) == list(range(10))


def test_an_ensemble_with_a_wrong_log_directory_is_whole_once_that_is_corrected(lab):
    ensemble = lab.ensemble().start()
    write(ensemble.leader(), range(10))
    expected = assert_identical(ensemble.members)
    for member in ensemble.members:
        member.stop()
    for member in ensemble.members:
        member.config["dataLogDir"] = member.home / "wrong"
        assert_refuses_to_start(member, "correct dataLogDir")
        member.config["dataLogDir"] = member.log_dir
    assert assert_identical(ensemble.start().members) == expected
    assert not any(map(set_aside, ensemble.members))


def test_logs_that_zookeeper_has_purged_since_are_not_missed(lab):
    server = lab.server(config={"snapCount": 10}).start()
    write(server, range(10))
    server.stop()
    ours = server.txn_logs()
    server.start(Kind.ZOOKEEPER).connect().all_ok(ops.create(f"/{n}") for n in range(10, 20))
    # It takes a snapshot as it starts, and this purge then leaves none of ringkeeper's files.
    server.restart().stop()
    for file in [*ours, *server.snapshots()[:-1]]:
        file.unlink()
    assert written(server.start(OURS)) == list(range(20))
    assert "lost data" not in server.log()


def test_a_proposal_that_zookeeper_has_given_up_since_is_not_missed(lab):
    ensemble = lab.ensemble(config={"syncLimit": 3000})
    network = lab.network(ensemble)
    deposed = ensemble.start().leader()
    others = ensemble.followers()
    write(deposed, range(10))
    client = deposed.connect()
    assert_identical(ensemble.members)
    client.ok(ops.sync())
    network.separate([deposed])
    client.send(ops.create("/never-committed"))
    wait_for(lambda: has_logged(deposed, "/never-committed"), "the proposal")
    deposed.stop()
    network.reset([deposed])
    network.heal()
    ensemble.leader(others)
    deposed.start(Kind.ZOOKEEPER)
    deposed.restart(OURS)
    assert written(deposed) == list(range(10))
    assert_identical(ensemble.members)
    assert "lost data" not in deposed.last_log()
