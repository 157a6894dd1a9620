"""Sessions that one server keeps, and serving reads without a quorum."""

import pytest

from harness import PRODUCT, Closed, Err, Expired, Kind, ops, wait_for
from harness.dynamic_ensemble import DynamicEnsemble

LOCAL = {"localSessionsEnabled": "true"}
UPGRADING = {**LOCAL, "localSessionsUpgradingEnabled": "true"}
EPHEMERAL = ops.create("/e", flags=ops.EPHEMERAL)
leaders = pytest.mark.parametrize("leader", [PRODUCT, Kind.ZOOKEEPER], ids=["alone", "java-leads"])


@leaders
def test_a_local_session_writes_but_owns_nothing_and_stays_on_its_server(lab, leader):
    cluster = DynamicEnsemble(lab, [PRODUCT, PRODUCT, leader], LOCAL)
    cluster.start(2, 3)
    for here, there in [(2, 3), (3, 2)]:
        zxid = cluster[3].srvr()["Zxid"]
        client = cluster[here].connect()
        assert cluster[3].srvr()["Zxid"] == zxid
        client.ok(ops.create(f"/from{here}"))
        assert client.call(EPHEMERAL).err == Err.EPHEMERAL_ON_LOCAL_SESSION
        failed = client.ok(ops.multi(ops.check("/"), EPHEMERAL))
        assert failed == [(-1, Err.OK), (-1, Err.EPHEMERAL_ON_LOCAL_SESSION)]
        with pytest.raises(Expired):
            cluster[there].connect(client.session)
        resumed = cluster[here].connect(client.session)
        resumed.ok(ops.close_session())
        with pytest.raises(Expired):
            cluster[here].connect(client.session)

    assert cluster[2].connect(timeout_ms=400).read_to_end() == b""


@leaders
def test_an_ephemeral_makes_a_local_session_global(lab, leader):
    cluster = DynamicEnsemble(lab, [PRODUCT, PRODUCT, leader], UPGRADING)
    cluster.start(2, 3)
    for here, there, request in [(2, 3, EPHEMERAL), (3, 2, ops.multi(EPHEMERAL))]:
        client = cluster[here].connect()
        *_, stat = client.all_ok([ops.create(f"/from{here}"), request, ops.exists("/e")])
        assert stat.owner == client.session.id
        moved = cluster[there].connect(client.session)
        assert moved.all_ok([ops.sync(), ops.get_ephemerals()])[1] == ["/e"]
        moved.ok(ops.close_session())
        assert cluster[there].connect().call(ops.exists("/e")).err == Err.NO_NODE

    cluster[2].connect(timeout_ms=3000).ok(EPHEMERAL)
    client = cluster[2].connect()
    wait_for(lambda: client.call(ops.exists("/e")).err == Err.NO_NODE, "an expiry")


@pytest.mark.parametrize(
    "config", [LOCAL, pytest.param({}, marks=pytest.mark.own_behaviour)], ids=["local", "global"]
)
def test_without_a_quorum_only_read_only_clients_are_served(lab, config):
    cluster = DynamicEnsemble(lab, config=config, properties={"readonlymode.enabled": "true"})
    cluster.start(2, 3)
    server, writer = cluster[2], cluster[2].connect()
    writer.ok(ops.create("/a", b"kept"))
    assert server.word("isro") == "rw"

    cluster[3].kill()
    wait_for(lambda: server.word("isro") == "ro", "read-only mode")
    assert server.mode() == "read-only"
    assert writer.read_to_end() == b""
    with pytest.raises(Closed):
        server.connect()
    reader = server.dial().handshake(read_only=True)
    assert reader.read_only
    assert reader.ok(ops.get_data("/a", watch=True))[0] == b"kept"
    refused = [ops.create("/b"), ops.delete("/a"), ops.multi(ops.check("/a")), ops.sync()]
    assert {reply.err for reply in reader.pipeline(refused)} == {Err.NOT_READ_ONLY}
    server.dial().handshake(read_only=True).ok(ops.close_session())

    # Without this file, an empty member would wait to hear what server 3 holds.
    (cluster[1].log_dir / "initialize").touch()
    cluster.start(1)
    assert reader.read_to_end() == b""
    wait_for(lambda: server.word("isro") == "rw", "the quorum")
    server.connect().ok(ops.create("/b"))
