"""Stop one program, start the other on its directories, and nothing has changed."""

import re

import pytest

from harness import PRODUCT, Acl, Err, Kind, ops, wait_for
from harness.commands import run
from harness.load import churn
from harness.records import ALL, READ, digest_id
from harness.server import file_zxid
from harness.trees import SUPERUSER_CONFIG, read_all

CONFIG = {**SUPERUSER_CONFIG, "extendedTypesEnabled": "true"}
REAPER = {"znode.container.checkIntervalMs": 100}
RELEASES = [Kind.ZOOKEEPER, Kind.ZOOKEEPER_38]


def write_one_of_everything(server, root):
    """Gives the session that owns `root`/ephemeral."""
    client, gone = server.connect(), server.connect()
    client.ok(ops.auth("ann:secret"))
    private = [Acl(ALL, "auth", ""), Acl(READ, "ip", "127.0.0.0/8")]
    quota = f"/zookeeper/quota{root}"
    client.all_ok(
        [
            ops.create(root),
            ops.create(quota),
            ops.create(f"{quota}/zookeeper_limits", b"count=1000,bytes=-1"),
            ops.create(f"{quota}/zookeeper_stats", b"count=0,bytes=0"),
            ops.create(f"{root}/null", None),
            ops.create2(f"{root}/large", bytes(range(256)) * 3900),
            ops.create(f"{root}/größe-世界", "é".encode()),
            ops.create(f"{root}/private", b"x", private),
            ops.create(f"{root}/ephemeral", flags=ops.EPHEMERAL),
            *(ops.create(f"{root}/queue-", flags=ops.SEQUENTIAL) for _ in range(3)),
            ops.delete(f"{root}/queue-0000000006"),
            ops.set_data(root, b"changed"),
            ops.set_acl(f"{root}/null", [Acl(READ, "digest", digest_id("bob:hunter2"))]),
            ops.multi(ops.create(f"{root}/never"), ops.check(root, 99)),
            ops.multi(ops.check(root, 1), ops.create(f"{root}/multi"), ops.set_data(root, None)),
            ops.multi(ops.create2(f"{root}/multi/with-stat"), ops.create(f"{root}/multi/after")),
            # Each has a child, which keeps the reaper away until the test removes it.
            ops.multi(ops.create_container(f"{root}/container"), ops.create(f"{root}/container/c")),
            ops.multi(ops.create_ttl(f"{root}/ttl", ttl_ms=1), ops.create(f"{root}/ttl/c")),
            ops.create_ttl(f"{root}/long-ttl", ttl_ms=3_600_000),
        ]
    )
    assert client.call(ops.create(root)).err == Err.NODE_EXISTS
    gone.all_ok([ops.create(f"{root}/gone", flags=ops.EPHEMERAL), ops.close_session()])
    return client.session


def write_until_snapshot(server):
    client = server.connect()
    client.ok(ops.sync())
    zxid = client.last_zxid

    def snapshot_taken():
        client.all_ok([ops.set_data("/", b"")] * 50)
        return sum(file_zxid(path) > zxid for path in server.snapshots()) >= 2

    # ZooKeeper writes them in place, so only a second one shows that the first is whole.
    wait_for(snapshot_taken, "a snapshot")


def assert_digests_agree(server):
    assert not re.search(r"(?i)digest.*(mismatch|not match)", server.last_log())
    assert server.mntr().get("zk_digest_mismatches_count", "0") == "0"


def announce_the_way_back(server):
    """Before ringkeeper has given out a password, so that there is no client to wait for."""
    if server.kind is Kind.RINGKEEPER:
        run("swap-back", "--config", server.config_file, "--timeout", 0, status=None)
        wait_for(lambda: "ZooKeeper's public passwords" in server.log(), "public passwords")


def swap(server, kind):
    before = read_all(server)
    announce_the_way_back(server.restart(kind))
    assert read_all(server) == before
    assert_digests_agree(server)


@pytest.mark.parametrize("through", ["log", "snapshot"])
@pytest.mark.parametrize("begins", ["product", "zookeeper"])
@pytest.mark.parametrize("release", RELEASES)
def test_everything_survives_a_swap_and_the_way_back(lab, release, begins, through):
    first, second = (PRODUCT, release) if begins == "product" else (release, PRODUCT)
    snap_count = 100 if through == "snapshot" else 100_000
    server = lab.server(first, {**CONFIG, "snapCount": snap_count}, REAPER).start()
    announce_the_way_back(server)
    sessions = {}
    for root, successor in (("/first", second), ("/second", first)):
        sessions[root] = write_one_of_everything(server, root)
        if through == "snapshot":
            write_until_snapshot(server)
        swap(server, successor)
        for path, session in sessions.items():
            assert server.connect(session).ok(ops.exists(f"{path}/ephemeral")).owner == session.id

    for root, session in sessions.items():
        client = server.connect(session)
        assert client.ok(ops.create(f"{root}/", flags=ops.SEQUENTIAL)) == f"{root}/0000000013"
        client.all_ok(
            [ops.delete(f"{root}/container/c"), ops.delete(f"{root}/ttl/c"), ops.close_session()]
        )
    paths = {f"{root}/{name}" for root in sessions for name in ("container", "ttl", "ephemeral")}
    wait_for(lambda: not any_exists(server, paths), "the marked znodes to go")
    assert {"/first/long-ttl", "/second/long-ttl"} <= read_all(server).keys()
    assert_digests_agree(server)


def any_exists(server, paths):
    with server.connect() as client:
        return any(reply.err == Err.OK for reply in client.pipeline(map(ops.exists, paths)))


@pytest.mark.parametrize("method", ["", "gz", "snappy"], ids=lambda method: method or "plain")
@pytest.mark.parametrize(
    ("writer", "reader"),
    [(Kind.ZOOKEEPER, PRODUCT), (Kind.ZOOKEEPER_38, PRODUCT), (PRODUCT, Kind.ZOOKEEPER)],
)
@pytest.mark.own_behaviour  # ZooKeeper often cannot load its own, for want of a new ACL.
def test_a_snapshot_taken_under_load_restores_the_exact_tree(lab, writer, reader, method):
    config = {**CONFIG, "snapCount": 300, "snapshot.compression.method": method, "forceSync": "no"}
    server = lab.server(writer, config).start()
    client = server.connect()
    # Enough znodes that writing a snapshot spans many txns.
    client.ok(ops.multi(*(ops.create(f"/ballast{n}", bytes(100)) for n in range(3000))))
    begun = client.last_zxid
    churn(server, "/churn", rounds=150)
    write_until_snapshot(server)
    expected = read_all(server)
    server.stop()

    under_load = next(path for path in server.snapshots() if file_zxid(path) > begun)
    assert under_load.name.endswith(method)
    for path in server.snapshots():
        if path != under_load:
            path.unlink()
    server.start(reader)
    assert read_all(server) == expected
    assert_digests_agree(server)
