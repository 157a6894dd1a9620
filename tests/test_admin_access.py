"""Who may do what over the admin port."""

import json
import re
import subprocess
import sys

import pytest

from harness import Acl, ops, wait_for, web
from harness.commands import run
from harness.ports import HOST
from harness.programs import REPOSITORY
from harness.prometheus import PROVIDER
from harness.records import ALL, READ, digest_id
from harness.server import entering

pytestmark = pytest.mark.own_behaviour

LISTINGS = {
    "configuration",
    "connections",
    "dump",
    "environment",
    "hash",
    "initial_configuration",
    "stats",
    "system_properties",
    "traffic",
    "watches",
    "watches_by_path",
}
PRIVILEGED = {
    "backup_progress",
    "bans",
    "connection_stat_reset",
    "deletions",
    "export",
    "finish_migration",
    "hand_over",
    "kick",
    "lift_ban",
    "lift_limit",
    "limits",
    "observer_connection_stat_reset",
    "purge",
    "reload",
    "restore",
    "session",
    "set_limit",
    "set_trace_mask",
    "snapshot",
    "stat_reset",
    "swap_back",
    "tail",
    "txns",
}
PAGES = ["/", "/metrics", "/health/live", "/health/ready", "/status/figures", "/status/advice"]
# What a web page sends after it has pointed its own name at the server.
REBOUND = {"Host": "rebound.example"}
EVERYBODY = Acl(ALL, "world", "anyone")


def busy(server):
    """Gives a client that has put the name `classified` into every listing."""
    client = server.connect()
    client.all_ok([ops.create("/classified"), ops.create("/classified/e", flags=ops.EPHEMERAL)])

    def is_listed():
        client.ok(ops.get_data("/classified/e", watch=True))
        return b"/classified" in web.fetch(server, "/status/figures").body

    wait_for(is_listed, "the busiest subtree")
    return client


def post(server, name, headers):
    return web.fetch(server, f"/commands/{name}", headers, "POST")


def test_each_route_has_its_level_and_an_open_one_names_no_path_or_client(lab):
    server = web.enable(lab, lab.server()).start()
    session = busy(server).session.id
    commands = set(re.findall(r">(\w+)</a>", web.fetch(server, "/commands").body.decode()))
    assert {name for name in commands if post(server, name, {}).status == 401} == PRIVILEGED
    refused = {name for name in commands if post(server, name, REBOUND).status == 401}
    assert refused == PRIVILEGED | LISTINGS
    for path in [*PAGES, *(f"/commands/{name}" for name in commands - refused)]:
        for headers in REBOUND, REBOUND | {"Authorization": "digest made:up"}:
            reply = web.fetch(server, path, headers)
            assert reply.status == 200, path
            for secret in "classified", str(session), f"{session:x}", str(server.data_dir):
                assert secret not in reply.body.decode(), path
    for path in "/metrics", "/status/figures", "/commands/mntr", "/commands/dump":
        assert b"classified" in web.fetch(server, path, REBOUND | web.SUPER).body, path
    assert "ringkeeper.openListings" in post(server, "dump", REBOUND).json()["error"]
    assert "--config" in post(server, "snapshot", {}).json()["error"]


@pytest.mark.parametrize("skip_acl", ["no", "yes"])
def test_only_an_identity_that_the_root_names_is_privileged(lab, skip_acl):
    config = {"skipACL": skip_acl, "admin.rateLimiterIntervalInMS": 0}
    server = web.enable(lab, lab.server(config=config)).start()
    client, amy = server.connect(), digest_id("amy:hunter2")

    def admitted(*entries, headers=None):
        client.ok(ops.set_acl("/", [EVERYBODY, *entries]))
        callers = ["ip", "ip 10.0.0.1", "digest amy:hunter2", "digest amy:hunter3", "world anyone"]
        asked = {
            who: post(server, "snapshot", {"Authorization": who, **(headers or {})})
            for who in callers
        }
        return [who for who, reply in asked.items() if reply.status not in (401, 403)]

    assert admitted() == []
    assert admitted(Acl(ALL, "ip", "0.0.0.0/0"), Acl(ALL, "ip", "10.0.0.1")) == []
    assert admitted(Acl(ALL & ~READ, "digest", amy)) == []
    assert admitted(Acl(ALL, "digest", amy)) == ["digest amy:hunter2"]
    assert admitted(Acl(ALL, "ip", HOST)) == ["ip", "ip 10.0.0.1"]
    assert admitted(Acl(ALL, "ip", HOST), headers=REBOUND) == []
    server.wait_for_log(f"refused the credential of {HOST}")
    assert "hunter" not in server.log()


@pytest.mark.parametrize(("is_trusted", "from_afar"), [(None, 403), ("true", 200)])
def test_whoever_sets_the_root_acl_first_gains_nothing_from_another_host(
    lab, namespaces, is_trusted, from_afar
):
    server = web.enable(lab, lab.server(config={"ringkeeper.trustRootAcl": is_trusted}))
    server.config |= {"admin.serverAddress": "0.0.0.0", "admin.serverPort": 8080}
    network = "ip link set lo up && ip address add 192.0.2.1/32 dev lo"
    server.wrapper = ["unshare", "-Urn", "sh", "-c", f'{network} && exec "$@"', "sh"]
    server.launch().wait_for_log("status page")
    script = f"""from http.client import HTTPConnection
from harness import Acl, Client, ops, web
from harness.records import ALL, digest_id
Client({server.port}).handshake().ok(ops.set_acl("/", [Acl(ALL, "digest", digest_id("amy:pw"))]))
amy = dict(Authorization="digest amy:pw")
for host, credential in ("192.0.2.1", amy), ("127.0.0.1", amy), ("192.0.2.1", web.SUPER):
    caller = HTTPConnection(host, 8080)
    caller.request("GET", "/commands/limits", headers=credential)
    print(caller.getresponse().status)"""
    command = [*entering(server.process.pid, "--net"), sys.executable, "-c", script]
    statuses = subprocess.check_output(command, cwd=REPOSITORY / "tests").split()
    assert list(map(int, statuses)) == [from_afar, 200, 200]


def test_a_page_of_another_site_can_change_nothing(lab):
    server = web.enable(lab, lab.server()).start()
    server.connect().ok(ops.set_acl("/", [Acl(ALL, "ip", HOST)]))
    origin = {"Origin": "http://other.example"}
    # A browser adds no Authorization header unless this request allows it.
    asked = origin | {"Access-Control-Request-Headers": "authorization"}
    preflight = web.fetch(server, "/commands/stmk", asked, "OPTIONS")
    listing = web.fetch(server, "/commands/dump", origin)
    assert (preflight.status, post(server, "stmk?traceMask=1", origin).status) == (405, 401)
    for reply in preflight, listing:
        assert not [name for name in reply.headers if name.lower().startswith("access-control")]


def test_a_backup_with_no_credential_is_told_what_to_do(lab, tmp_path):
    server = web.enable(lab, lab.server()).start()
    said = run("backup", "--admin", f"{HOST}:{web.port(server)}", tmp_path / "b", status=1).stderr
    assert "--auth" in said and "--config" in said and "world:anyone" in said


@pytest.mark.parametrize(
    ("host", "setting", "expected"),
    [
        (HOST, None, [True, True, True]),
        ("0.0.0.0", None, [False, False, False]),
        ("0.0.0.0", "openZnodeMetrics", [False, True, True]),
        ("0.0.0.0", "openListings", [True, True, True]),
    ],
)
def test_listings_are_open_on_loopback_or_by_a_setting(lab, namespaces, host, setting, expected):
    provider = {"className": PROVIDER, "httpHost": host, "httpPort": 7000}
    config = {f"metricsProvider.{key}": value for key, value in provider.items()}
    config |= {f"ringkeeper.{setting}": "true"} if setting else {}
    server = web.enable(lab, lab.server(config=config))
    server.config |= {"admin.serverAddress": host, "admin.serverPort": 8080}
    server.wrapper = ["unshare", "-Urn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    server.launch().wait_for_log("status page")
    script = f"""import json
from harness import Client, ops, web
Client({server.port}).handshake().ok(ops.create("/classified", flags=ops.EPHEMERAL))
routes = [(8080, "/commands/dump"), (8080, "/metrics"), (7000, "/metrics", web.SUPER)]
print(json.dumps([web.fetch(*route).body.decode() for route in routes]))"""
    command = [*entering(server.process.pid, "--net"), sys.executable, "-c", script]
    bodies = json.loads(subprocess.check_output(command, cwd=REPOSITORY / "tests"))
    assert ["classified" in body for body in bodies] == expected
    for metrics, is_whole in zip(bodies[1:], expected[1:], strict=True):
        assert "\nznode_count " in metrics
        assert ("\nringkeeper_hidden_znode_metrics 0\n" in metrics) == is_whole
