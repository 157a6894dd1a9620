"""One member's figures by client, host, subtree and znode."""

import pytest

from harness import ops, wait_for, web
from harness.load import repeating
from harness.ports import HOST
from harness.records import digest_id

pytestmark = pytest.mark.own_behaviour

WINDOW_S = 5
FLAG = "/app/config/flag"


@pytest.fixture
def server(lab):
    return web.enable(lab, lab.server()).start()


def traffic(server):
    return web.command(server, "traffic")


def row(figures, view, **wanted):
    return next((row for row in figures[view] if wanted.items() <= row.items()), None)


def session(client):
    return f"{client.session.id:#x}"


def while_repeating(server, action, condition):
    """The first figures that meet the condition."""
    with repeating(action):
        return wait_for(lambda: condition(seen := traffic(server)) and seen, "the figures")


@pytest.mark.parametrize(
    ("request_", "kind", "path"),
    [
        (ops.ping(), "pings", None),
        (ops.get_data(FLAG), "reads", FLAG),
        (ops.set_data(FLAG, b"on"), "writes", FLAG),
        (ops.sync(FLAG), "syncs", FLAG),
        (ops.multi(*[ops.check(FLAG)] * 3, ops.set_data("/app/config", b"")), "multis", FLAG),
        (ops.multi_read(*[ops.get_data(FLAG)] * 3), "reads", FLAG),
        (ops.add_watch(FLAG, 0), "reads", FLAG),
    ],
    ids=["ping", "getData", "setData", "sync", "multi", "multiRead", "addWatch"],
)
def test_a_flood_is_counted_as_what_it_is_and_names_its_znode(server, request_, kind, path):
    client = server.connect()
    client.all_ok(map(ops.create, ["/app", "/app/config", FLAG]))
    seen = while_repeating(
        server, lambda: client.all_ok([request_] * 20), lambda seen: seen["kinds"][kind] > 100
    )
    rate = seen["kinds"].pop(kind)
    assert sum(seen["kinds"].values()) <= 4 / WINDOW_S + 0.01, "only the connect and the creates"
    flooder = seen["clients"][0]
    assert flooder["session"] == session(client)
    assert flooder["address"] == f"{HOST}:{client.socket.getsockname()[1]}"
    assert flooder["requests"] == pytest.approx(rate, abs=1)
    assert flooder["bytes_in"] > 8 * rate
    if path:
        for subtree in ("/app", "/app/config", path):
            assert row(seen, "subtrees", path=subtree)["requests"] == pytest.approx(rate, abs=1)
        assert row(seen, "znodes", path=path)["requests"] == pytest.approx(rate, abs=1)
    else:
        assert seen["read_latency"]["p50_us"] is None


def test_a_flood_by_short_sessions_names_the_host(server):
    def visit():
        with server.connect() as client:
            client.all_ok([ops.exists("/")] * 5 + [ops.close_session()])

    seen = while_repeating(server, visit, lambda seen: seen["kinds"]["connects"] > 4)
    [host] = seen["hosts"]
    assert host["address"] == HOST and host["connections"] <= 2
    assert host["requests"] == seen["total"]["requests"] > 10 * seen["clients"][0]["requests"]
    assert row(seen, "clients", is_connected=False)["address"].startswith(HOST)


def test_reads_have_a_latency_and_replies_and_events_have_bytes(server):
    client, watcher = server.connect(), server.connect()
    client.ok(ops.create("/value", b"x" * 10_000))
    watcher.ok(ops.add_watch("/value", 0))
    seen = while_repeating(
        server,
        lambda: client.all_ok([ops.set_data("/value", b"x" * 10_000), ops.get_data("/value")]),
        lambda seen: seen["kinds"]["reads"] > 10,
    )
    for latency in (seen["read_latency"], seen["write_latency"]):
        assert 0 < latency["p50_us"] <= latency["p99_us"] <= latency["max_us"]
    value = row(seen, "znodes", path="/value")
    assert value["latency_us"] > 0
    assert value["bytes_out"] == pytest.approx(10_000 * seen["kinds"]["reads"], rel=0.5)
    listener = row(seen, "clients", session=session(watcher))
    assert listener["bytes_out"] > 10 * listener["bytes_in"]


def test_idle_holders_are_listed_beside_busier_clients_and_no_secret_is_shown(lab):
    server = web.enable(lab, lab.server(config={"maxClientCnxns": 0})).start()
    leaker, owner = server.connect(), server.connect()
    leaker.all_ok([ops.auth("alice:classified"), ops.auth("classified-without-a-colon")])
    # More than a shard gives in one page.
    paths = [f"/leak/{index}" for index in range(2500)]
    leaker.all_ok(map(ops.create, ["/leak", "/locks", *paths]))
    leaker.all_ok(ops.get_children(path, watch=True) for path in paths)
    leaker.all_ok(
        [ops.exists("/leak", watch=True), ops.add_watch("/leak", 0), ops.add_watch("/", 1)]
    )
    owner.all_ok(ops.create("/locks/lock-", flags=3) for _ in range(70))
    crowd = [server.connect() for _ in range(120)]

    def are_idle(seen):
        return row(seen, "clients", session=session(owner), requests=0, ephemerals=70)

    seen = while_repeating(
        server, lambda: [client.ok(ops.exists("/")) for client in crowd], are_idle
    )
    found = row(seen, "clients", session=session(leaker))
    assert found["watches"] == {"data": 1, "child": 2500, "persistent": 1, "recursive": 1}
    assert found["watches"] == seen["total"]["watches"] == seen["hosts"][0]["watches"]
    assert found["identities"] == ["digest:alice", "digest:"]
    assert row(seen, "subtrees", path="/leak")["watches"] == found["watches"] | {"recursive": 0}
    assert row(seen, "subtrees", path="/locks")["ephemerals"] == 70
    assert row(seen, "znodes", path="/")["watches"]["recursive"] == 1
    assert seen["connections"] == 122 > len(seen["clients"])
    assert "classified" not in str(seen) and digest_id("alice:classified") not in str(seen)

    leaker.disconnect()
    wait_for(lambda: traffic(server)["total"]["watches"]["child"] == 0, "the watches to go")
