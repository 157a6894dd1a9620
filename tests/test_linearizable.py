"""Reads that reflect every acknowledged write. `scripts/torture` adds random faults."""

import pytest

from harness import Client, Kind, ops
from harness.commands import run
from harness.history import Workload
from harness.pki import TlsClient
from harness.ports import HOST

pytestmark = pytest.mark.own_behaviour

OURS, JAVA = Kind.RINGKEEPER, Kind.ZOOKEEPER
PORT = "ringkeeper.linearizableClientPort"


@pytest.mark.parametrize("leader_kind", [OURS, JAVA], ids=str)
def test_a_member_that_lags_is_stale_on_its_usual_port_alone(lab, leader_kind):
    config = {"syncLimit": 300, "ringkeeper.leaderTimeoutMs": 60_000}
    ensemble = lab.ensemble([OURS, OURS, leader_kind], config=config)
    lagging, other, leader = ensemble.members
    lagging.config[PORT] = port = lab.ports.take()
    network = lab.network(ensemble)
    for member in leader, other:
        member.launch()
    other.wait_until_serving()
    lagging.start()
    assert ensemble.leader() is leader
    writer = other.connect()
    writer.ok(ops.create("/a", b"old"))
    plain = lagging.connect()
    with Client(port).handshake(timeout_ms=120_000) as linearizable:
        network.cut([leader], [lagging])
        writer.ok(ops.set_data("/a", b"new"))
        linearizable.send(*[ops.get_data("/a")] * 100)
        assert plain.ok(ops.get_data("/a"))[0] == b"old"
        network.heal()
        assert [linearizable.receive().value[0] for _ in range(100)] == [b"new"] * 100
        # ZooKeeper answers a sync without a quorum, so only a txn proves that it still leads.
        before = linearizable.last_zxid
        linearizable.ok(ops.exists("/a"))
        assert linearizable.last_zxid - before == (leader_kind is JAVA)


def test_the_history_is_linearizable_though_links_are_slow_and_leaders_change(lab):
    ensemble = lab.ensemble(config={"ringkeeper.linearizableReads": "true"})
    network = lab.network(ensemble, delay=0.005)
    with Workload(ensemble.start().members, wait_limit=3) as load:
        for _ in range(2):
            load.progress(20)
            network.separate([ensemble.leader()])
            load.progress()
            network.heal()
        load.progress()
    assert any(call.kind == "linearizable read" for call in load.workers[0].calls)
    load.check(ensemble.leader())


def test_the_port_is_under_tls_if_the_server_has_no_plain_one(lab, pki):
    secure, port = lab.ports.take(), lab.ports.take()
    server = lab.server(config={"secureClientPort": secure, PORT: port, **pki.settings()})
    server.config |= {
        "clientPort": None,
        "clientPortAddress": None,
        "secureClientPortAddress": HOST,
    }
    server.launch().wait_for_log(f"{HOST}:{port}, TLS")
    with TlsClient(port, pki.context(pki.client)).handshake() as client:
        assert client.ok(ops.get_children("/")) == ["zookeeper"]


def test_the_port_must_be_its_own(lab):
    server = lab.server()
    server.config[PORT] = server.port
    assert server.launch().wait_for_exit() == 2
    said = run("doctor", "--config", server.config_file, status=3).stdout
    assert "ringkeeper.linearizableReads=true" in said
