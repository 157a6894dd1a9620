"""Settings that decide who may do what, how ports are bound and how snapshots are kept."""

import re
import socket

import pytest

from harness import PRODUCT, Acl, Err, ops, wait_for
from harness.dynamic_ensemble import DynamicEnsemble
from harness.ports import HOST
from harness.records import ALL, OPEN, digest_id

PRIVATE = [Acl(ALL, "digest", digest_id("ann:secret"))]


def test_skip_acl_lets_anyone_through_but_still_checks_the_lists(lab):
    cluster = DynamicEnsemble(lab, config={"skipACL": "yes"})
    cluster.start(2, 3)
    client = cluster[2].connect()
    client.all_ok([ops.create("/a", acl=PRIVATE), ops.get_data("/a", watch=True)])
    client.all_ok([ops.set_data("/a", b"x"), ops.create("/a/b"), ops.delete("/a/b")])
    assert len(client.events) == 1
    assert client.ok(ops.get_acl("/a"))[0] == PRIVATE
    assert client.call(ops.create("/c", acl=[Acl(ALL, "world", "me")])).err == Err.INVALID_ACL


def test_an_eager_acl_check_keeps_forbidden_writes_from_the_leader(lab):
    cluster = DynamicEnsemble(lab, config={"enableEagerACLCheck": "true"})
    cluster.start(2, 3)
    client = cluster[2].connect()
    client.all_ok([ops.create("/a", acl=PRIVATE), ops.create("/open")])
    refusals = [
        (ops.create("/a/b"), Err.NO_AUTH),
        (ops.delete("/a/b"), Err.NO_AUTH),
        (ops.set_data("/a", b""), Err.NO_AUTH),
        (ops.set_acl("/a", OPEN), Err.NO_AUTH),
        (ops.set_acl("/open", []), Err.INVALID_ACL),
        (ops.create("/b", acl=[]), Err.INVALID_ACL),
    ]
    before = client.last_zxid
    assert [client.call(request).err for request, _ in refusals] == [err for _, err in refusals]
    assert client.call(ops.create("/absent/b"))[:2] == (before + 1, Err.NO_NODE)
    client.ok(ops.auth("ann:secret"))
    client.ok(ops.create("/a/b"))


def test_a_peer_port_that_is_taken_is_waited_for_only_if_that_is_asked(lab):
    ensemble = lab.ensemble()
    member = ensemble.members[0]
    with socket.create_server((HOST, ensemble.election_ports[0])):
        assert member.launch().wait_for_exit() == 14
        member.config["electionPortBindRetry"] = 0
        member.launch()
        wait_for(lambda: re.search("keep trying|while listening", member.last_log()), "a warning")
    ensemble.members[1].launch()
    member.wait_until_serving()


def test_a_required_scheme_must_be_proved_first(lab):
    config = {"enforce.auth.enabled": "true", "enforce.auth.schemes": "digest"}
    server = lab.server(config=config).start()
    stranger = server.connect()
    assert stranger.call(ops.create("/a")).err == Err.AUTH_REQUIRED
    assert stranger.read_to_end() == b""
    member = server.connect()
    member.ok(ops.auth("ann:secret"))
    assert member.call(ops.exists("/a")).err == Err.NO_NODE


def test_a_client_of_another_ensemble_is_sent_away(lab):
    provider = "org.apache.zookeeper.server.auth.EnsembleAuthenticationProvider"
    server = lab.server(config={"authProvider.1": provider, "ensembleAuthName": "east, prod"})
    client = server.start().connect()
    client.ok(ops.auth("prod", "ensemble"))
    assert client.call(ops.create("/a", acl=[Acl(ALL, "ensemble", "prod")])).err == Err.INVALID_ACL
    client.send(ops.auth("test", "ensemble"))
    assert client.read_to_end() == b""
    server.connect().call(ops.auth("test", "no-such-scheme"))
    assert server.mntr()["zk_ensemble_auth_fail"] == "1"


@pytest.mark.parametrize(("method", "magic"), [("gz", b"\x1f\x8b"), ("snappy", b"\x82SNAPPY")])
def test_a_late_member_restarts_from_compressed_snapshots(lab, method, magic):
    cluster = DynamicEnsemble(lab, config={"snapshot.compression.method": method, "snapCount": 10})
    cluster.start(2, 3)
    client = cluster[2].connect()
    client.all_ok(ops.create(f"/n{number}", b"text " * 200) for number in range(50))
    cluster.start(1)
    cluster[1].restart()
    newest = cluster[1].snapshots()[-1]
    assert newest.suffix == f".{method}" and newest.read_bytes().startswith(magic)
    assert cluster[1].connect().ok(ops.get_data("/n49"))[0] == b"text " * 200


NUMERIC_PROPERTIES = """
admin.idleTimeout admin.rateLimiterIntervalInMS cnxTimeout commitLogCount
connection_throttle_fill_count connection_throttle_fill_time connection_throttle_tokens
electionPortBindRetry fsync.warningthresholdms globalOutstandingLimit jute.maxbuffer.extrasize
largeRequestMaxBytes largeRequestThreshold maxCnxns nio.sessionlessCnxnTimeout
request_throttle_max_requests request_throttle_stall_time snapCount snapSizeLimitInKb
throttled_op_wait_time txnLogSizeLimitInKb
"""


@pytest.mark.own_behaviour
@pytest.mark.parametrize("value", ["", 0, -1, -(2**31), "0x7fffffff", 2**31 - 1, 2**63 - 1])
def test_a_member_serves_on_extreme_numbers(lab, value):
    config = dict.fromkeys(NUMERIC_PROPERTIES.split(), value)
    config |= {"standaloneEnabled": "false", "initLimit": 2**31 - 1, "syncLimit": 2**31 - 1}
    config |= {"autopurge.purgeInterval": f"{2**31 - 1}d", "maxSessionTimeout": 2**31 - 1}
    flags = {"znode.container.maxPerMinute": value, "znode.container.maxNeverUsedIntervalMs": value}
    flags |= {"znode.container.checkIntervalMs": 1, "jute.maxbuffer": 2**31 - 1}
    cluster = DynamicEnsemble(lab, [PRODUCT], config, flags)
    cluster.start(1)
    client = cluster[1].connect(timeout_ms=2**31 - 1)
    client.all_ok(ops.create(f"/n{number}") for number in range(5))
    assert cluster[1].mntr() and cluster[1].stop() == 0
