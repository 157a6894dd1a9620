"""The admin server: ZooKeeper's commands, health checks and handing over."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import PRODUCT, Acl, Kind, ops, wait_for, web
from harness.programs import REPOSITORY, RINGKEEPER
from harness.records import ALL, READ, digest_id
from harness.server import entering, spawn

own_behaviour = pytest.mark.own_behaviour

# Their keys are settings or metrics, which other tests compare.
OPEN_ENDED = {"monitor", "system_properties"}


def shape(value):
    """The keys and types of a JSON value. Keys that are ids or times count as one."""
    if isinstance(value, dict):
        return {re.sub(r"^-?\d+$", "N", key): shape(part) for key, part in value.items()}
    if isinstance(value, list):
        return sorted(
            {repr(sorted(s.items()) if isinstance(s, dict) else s) for s in map(shape, value)}
        )
    return type(value).__name__


@pytest.fixture(scope="module")
def pair(module_lab):
    """ZooKeeper and the product, in the same state."""
    config = {"admin.rateLimiterIntervalInMS": 0}
    servers = [module_lab.server(kind, config) for kind in (Kind.ZOOKEEPER, PRODUCT)]
    for server in servers:
        web.enable(module_lab, server).launch()
    for server in servers:
        client = server.wait_until_serving().connect()
        client.all_ok([ops.create("/e", flags=ops.EPHEMERAL), ops.get_data("/e", watch=True)])
        client.all_ok([ops.set_data("/", b"")] * 130)
    return servers


def names(server):
    return set(re.findall(r">(\w+)</a>", web.fetch(server, "/commands").body.decode()))


def test_every_command_has_zookeepers_fields(pair):
    assert names(pair[0]) <= names(pair[1])
    reports = names(pair[0]) - OPEN_ENDED - {"snapshot", "restore"}
    in_order = sorted(reports, key=lambda name: name.endswith("reset"))
    expected, actual = (
        {name: shape(web.command(server, name)) for name in in_order} for server in pair
    )
    for name in in_order:
        assert actual[name] == expected[name], name


@pytest.mark.parametrize(
    "name",
    [
        "ruok",
        "isro",
        "lead",
        "wchs",
        "gtmk",
        "stmk",
        "stmk?traceMask=x",
        "stmk?traceMask=306",
        "zabstate",
        "what",
    ],
)
def test_the_reply_is_zookeepers(pair, name):
    expected, actual = (web.fetch(server, f"/commands/{name}", web.SUPER) for server in pair)
    assert (actual.status, actual.json()) == (expected.status, expected.json())


def test_monitor_is_mntr(pair):
    report, word = web.command(pair[1], "mntr"), pair[1].mntr()
    assert {f"zk_{key}" for key in report} - {*word} == {"zk_command", "zk_error"}
    assert (report["command"], report["znode_count"]) == ("monitor", int(word["zk_znode_count"]))


def test_a_snapshot_is_streamed_to_those_with_a_credential(pair):
    for server in pair:
        assert web.fetch(server, "/commands/snapshot").status == 401
        response = web.fetch(server, "/commands/snapshot", web.SUPER)
        assert response.headers["last_zxid"] == server.srvr()["Zxid"]
        assert int(response.headers["snapshot_size"]) == len(response.body)
        assert response.body == server.snapshots()[-1].read_bytes()


@own_behaviour
def test_passwords_are_not_shown(pair):
    for name in ("icfg", "sysp"):
        text = web.fetch(pair[1], f"/commands/{name}").body
        assert b"superDigest" in text and digest_id(web.SUPER_PASSWORD).encode() not in text


@own_behaviour
@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/nothing", 404),
        ("GET", "/status/../Cargo.toml", 404),
        ("HEAD", "/metrics", 200),
        ("POST", "/metrics", 405),
        ("TRACE", "/commands/ruok", 405),
        ("GET", "/commands/hand_over", 405),
        ("POST", "/commands/hand_over?to=x", 400),
        ("POST", "/commands/restore", 503),
    ],
)
def test_a_wrong_request_gets_the_status_that_fits(pair, method, path, status):
    assert web.fetch(pair[1], path, web.SUPER, method).status == status


def test_a_members_commands_have_the_fields_of_a_zookeeper_beside_it(lab):
    ensemble = lab.ensemble([Kind.ZOOKEEPER, PRODUCT, PRODUCT])
    java, ours, _ = (web.enable(lab, member) for member in ensemble.members)
    ensemble.start_quorum()
    ensemble.start()
    for name in ("leader", "observers"):
        assert web.command(ours, name) == web.command(java, name), name
    expected, actual = (web.command(m, "voting_view")["current_config"] for m in (java, ours))
    # Each knows only its own client port.
    assert expected["1"]["client_address"] == java.address
    expected["1"]["client_address"], expected["2"]["client_address"] = "", ours.address
    assert actual == expected
    expected, actual = (shape(web.command(member, "zabstate")) for member in (java, ours))
    for address in ("quorum_address", "election_address"):
        assert actual.pop(address).items() <= expected.pop(address).items()
    assert actual == expected
    assert {*ours.mntr()} <= {*java.mntr()}


@own_behaviour
def test_health_follows_the_quorum_and_leadership_goes_where_it_is_sent(lab):
    def health(member):
        return [web.fetch(member, f"/health/{check}").status for check in ("live", "ready")]

    def hand_over(member, query, headers=web.SUPER):
        return web.fetch(member, f"/commands/hand_over{query}", headers, "POST")

    ensemble = lab.ensemble()
    first, second, third = (web.enable(lab, member) for member in ensemble.members)
    third.launch()
    third.wait_for_log("status page")
    assert health(third) == [200, 503]
    assert "not currently serving" in web.command(third, "ruok")["error"]
    second.start()
    assert ensemble.start().leader() is third
    assert [health(member) for member in ensemble.members] == [[200, 200]] * 3

    client = second.connect()
    assert hand_over(third, "", {}).status == 401
    assert hand_over(first, "").json()["error"]
    assert hand_over(third, "?to=9").json()["error"]
    wait_for(lambda: third.mntr()["zk_synced_followers"] == "2", "both followers")
    assert hand_over(third, "?to=1").json()["error"] is None
    wait_for(lambda: first.mode() == "leader", "the new leader")
    ensemble.start()
    client = first.connect(client.session)
    client.ok(ops.set_acl("/", [Acl(READ, "world", "anyone"), Acl(ALL, "ip", "10.0.0.1")]))
    assert hand_over(first, "", {"Authorization": "ip"}).status == 403

    second.kill()
    third.kill()
    wait_for(lambda: health(first) == [200, 503], "the loss of the quorum")


@own_behaviour
def test_without_a_config_the_admin_port_is_for_this_machine_only(tmp_path, namespaces):
    output = tmp_path / "server.out"
    private_network = ["unshare", "-Urn", "sh", "-c", 'ip link set lo up && exec "$0" serve']
    server = spawn([*private_network, str(RINGKEEPER)], tmp_path, output)
    try:
        wait_for(lambda: "http://127.0.0.1:8080/" in output.read_text(), "the address")
        sockets = Path(f"/proc/{server.pid}/net/tcp").read_text()
        assert re.findall(r"(\w+):1F90 0+:0000", sockets) == ["0100007F"]
        script = """from harness import web
for name in ("localhost:8080", "rebound.example:8080"):
    print(web.fetch(8080, "/status/figures", {"Host": name}).status)"""
        command = [*entering(server.pid, "--net"), sys.executable, "-c", script]
        assert subprocess.check_output(command, cwd=REPOSITORY / "tests") == b"200\n403\n"
    finally:
        server.kill()
        server.wait()
