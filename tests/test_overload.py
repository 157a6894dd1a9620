"""More requests, connections and watches than a server can take at once."""

import resource

import pytest

from harness import PRODUCT, Closed, Err, Kind, ops, wait_for
from harness.dynamic_ensemble import DynamicEnsemble
from harness.load import repeating


def leader_and_follower(lab, config):
    """While the follower is paused, the leader stays the leader and can commit nothing."""
    cluster = DynamicEnsemble(lab, config={"syncLimit": 300, **config})
    cluster.start(2, 3)
    return cluster[3], cluster[2]


def wait_until_outstanding(server, count):
    wait_for(lambda: server.srvr()["Outstanding"] == str(count), f"{count} outstanding requests")


@pytest.mark.own_behaviour
def test_past_the_outstanding_limit_only_connections_with_work_in_flight_wait(lab):
    leader, follower = leader_and_follower(lab, {"globalOutstandingLimit": 10})
    greedy, writer, reader = (leader.connect() for _ in range(3))
    follower.pause()
    greedy.send(*[ops.set_data("/", b"greedy")] * 500)
    wait_until_outstanding(leader, 10)
    writer.send(ops.set_data("/", b"modest"))
    wait_until_outstanding(leader, 11)
    reader.all_ok([ops.get_data("/"), ops.ping()])
    follower.resume()
    assert writer.receive().value.version == 11
    assert [greedy.receive().err for _ in range(500)] == [Err.OK] * 500


@pytest.mark.own_behaviour
def test_a_write_that_waits_too_long_is_refused_as_throttled(lab):
    config = {"request_throttle_max_requests": 1, "throttled_op_wait_time": 200}
    leader, follower = leader_and_follower(lab, config)
    first, second, idle = leader.connect(), leader.connect(), leader.connect(timeout_ms=1000)
    follower.pause()
    first.send(ops.create("/first"))
    wait_until_outstanding(leader, 1)
    second.send(ops.create("/second"), ops.ping())
    idle.ok(ops.ping())
    leader.wait_for_log("has expired")
    follower.resume()
    assert first.receive().err == Err.OK
    assert [second.receive().err for _ in range(2)] == [Err.THROTTLED, Err.OK]
    assert second.ok(ops.get_children("/")) == ["first", "zookeeper"]
    assert leader.mntr()["zk_throttled_ops"] == "1"


@pytest.mark.own_behaviour
def test_a_stale_write_is_dropped_with_its_connection(lab):
    config = {"request_throttle_max_requests": 1, "request_stale_latency_check": "true"}
    # A slow quorum, since a leader that has none closes a connection before a request is stale.
    ensemble = lab.ensemble(config=config)
    lab.network(ensemble, delay=0.05)
    leader = ensemble.start_quorum()
    hasty = leader.connect(timeout_ms=2000)
    hasty.send(*(ops.create(f"/{n}") for n in range(100)))
    answered = []
    with pytest.raises(Closed):
        while True:
            answered.append(hasty.receive().value)
    _, names = leader.connect().all_ok([ops.sync(), ops.get_children("/")])
    created = {f"/{name}" for name in names} - {"/zookeeper"}
    # One may have been under way at the close.
    assert set(answered) <= created <= {*answered, f"/{len(answered)}"}
    assert 0 < len(created) < 100
    assert leader.mntr()["zk_stale_requests_dropped"] == "1"


def test_a_large_request_past_the_total_closes_its_connection(lab):
    config = {"largeRequestThreshold": 1000, "largeRequestMaxBytes": 15_000}
    leader, follower = leader_and_follower(lab, config)
    first, second = leader.connect(), leader.connect()
    large = ops.set_data("/", bytes(10_000))
    follower.pause()
    first.send(large)
    wait_until_outstanding(leader, 1)
    with pytest.raises(Closed):
        second.call(large)
    follower.resume()
    assert first.receive().err == Err.OK
    first.ok(large)


def test_handshakes_past_the_token_bucket_are_turned_away(lab):
    config = {"connection_throttle_tokens": 6, "connection_throttle_fill_time": 3_600_000}
    server = lab.server(config={**config, "ringkeeper.shards": 1}).start()
    clients = [server.connect() for _ in range(6)]
    with pytest.raises(Closed):
        server.connect()
    clients[0].ok(ops.ping())
    assert server.mntr()["zk_connection_rejected"] == "1"


def test_a_greedy_connection_starves_nobody(lab):
    server = lab.server(config={"ringkeeper.shards": 1, "globalOutstandingLimit": 50}).start()
    greedy, modest = server.connect(), server.connect()
    modest.ok(ops.create("/n"))
    flood = [ops.set_data("/n", b""), ops.get_data("/n")] * 5000

    def overtaken_by():
        before, after = modest.all_ok([ops.exists("/n"), ops.set_data("/n", b"")])
        return after.version - before.version - 1

    with repeating(lambda: greedy.all_ok(flood)):
        wait_for(overtaken_by, "the flood")
        assert max(overtaken_by() for _ in range(100)) < 500


@pytest.mark.parametrize("count", [2000, pytest.param(10_000, marks=pytest.mark.long)])
def test_clients_that_all_reconnect_at_once_keep_their_sessions_and_watches(lab, count):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < count + 500:
        pytest.skip(f"this test needs a hard limit of {count + 500} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    ensemble = lab.ensemble(config={"tickTime": 2000, "initLimit": 10, "syncLimit": 5}).start()
    leader, (survivor, other) = ensemble.leader(), ensemble.followers()

    def connect_all(server, sessions, last_zxid):
        clients = [server.dial() for _ in sessions]
        for client, session in zip(clients, sessions, strict=True):
            client.send_handshake(session, 30_000, last_zxid)
        return [client.receive_handshake() for client in clients]

    shared = [f"/shared{number}" for number in range(10)]
    with other.connect() as writer:
        writer.all_ok(map(ops.create, shared))
    before = connect_all(leader, [None] * count, 0)
    for number, client in enumerate(before):
        client.send(ops.create(f"/e{number}", flags=ops.EPHEMERAL))
    seen = max(client.receive().zxid for client in before)
    leader.kill()
    for client in before:
        client.disconnect()
    ensemble.leader()
    writer = other.wait_until_serving().connect()
    writer.ok(ops.set_data(shared[0], b"missed"))
    survivor.wait_until_serving().connect().ok(ops.sync())

    after = connect_all(survivor, [client.session for client in before], seen)
    for client in after:
        client.send(ops.set_watches(seen, data=shared))
    assert {client.receive().err for client in after} == {Err.OK}
    writer.ok(ops.set_data(shared[1], b"seen"))
    for old, new in zip(before, after, strict=True):
        assert new.session.id == old.session.id
        assert [new.next_event().path for _ in range(2)] == shared[:2]
    assert survivor.mntr()["zk_ephemerals_count"] == str(count)
    assert survivor.mntr()["zk_watch_count"] == str(8 * count)


@pytest.mark.own_behaviour
@pytest.mark.parametrize("ending", ["close", pytest.param("expiry", marks=pytest.mark.long)])
def test_ephemerals_that_outgrow_a_record_go_with_their_session(lab, ending):
    kinds = [PRODUCT, Kind.ZOOKEEPER, PRODUCT]
    cluster = DynamicEnsemble(lab, kinds, properties={"jute.maxbuffer": 20_000})
    cluster.start_led_by_3()
    owner, watcher = cluster[1].connect(), cluster[2].connect()
    owner.ok(ops.create("/p"))
    owner.all_ok(ops.create(f"/p/{'e' * 500}-", flags=ops.EPHEMERAL_SEQUENTIAL) for _ in range(400))
    if ending == "close":
        owner.ok(ops.close_session())
    else:
        cluster[1].connect(owner.session, timeout_ms=1000)
    wait_for(lambda: watcher.ok(ops.exists("/p")).cversion == 800, "the ephemerals to go")

    for number in (1, 2, 3):
        cluster[number].kill()
    # ZooKeeper also reads the log that the leader wrote.
    cluster[3].kind, cluster[2].kind = Kind.ZOOKEEPER, PRODUCT
    cluster.start(1, 2, 3)
    for server in cluster.servers.values():
        stat = server.connect().ok(ops.exists("/p"))
        assert (stat.children, stat.cversion) == (0, 800)
        assert server.mntr()["zk_digest_mismatches_count"] == "0"
