"""Containers, TTL nodes and quotas, in an ensemble."""

import subprocess
import time

import pytest

from harness import PRODUCT, Err, EventType, Kind, ops, wait_for
from harness.dynamic_ensemble import DynamicEnsemble
from harness.files import plant_snapshot
from harness.programs import JAVA, classpath
from harness.waiting import WAIT_LIMIT

CONFIG = {"extendedTypesEnabled": "true", "enforceQuota": "true"}
OFTEN = {"znode.container.checkIntervalMs": 50}
HOUR_MS = 3_600_000


def wait_until_gone(client, path):
    wait_for(lambda: client.call(ops.exists(path)).err == Err.NO_NODE, f"{path} to be reaped")


def let_the_reaper_pass(client):
    for _ in range(2):
        client.ok(ops.create_ttl("/marker", ttl_ms=1))
        wait_until_gone(client, "/marker")


@pytest.mark.parametrize("java", [None, 2, 3], ids=["alone", "java-follows", "java-leads"])
def test_the_reaper_takes_what_is_due_and_nothing_else(lab, java):
    kinds = [Kind.ZOOKEEPER if number == java else PRODUCT for number in (1, 2, 3)]
    cluster = DynamicEnsemble(lab, kinds, CONFIG, OFTEN)
    cluster.start(2, 3)
    client = cluster[2].connect()
    client.all_ok(
        [
            ops.create_container("/unused"),
            ops.create_ttl("/young", ttl_ms=HOUR_MS),
            ops.multi(ops.create_ttl("/parent", ttl_ms=1), ops.create("/parent/child")),
            ops.multi(*map(ops.create_container, ["/outer", "/outer/inner"])),
            ops.create("/outer/inner/leaf"),
        ]
    )
    let_the_reaper_pass(client)
    assert client.ok(ops.get_children("/")) == ["outer", "parent", "unused", "young", "zookeeper"]

    client.all_ok([ops.add_watch("/outer", 1), ops.delete("/parent/child")])
    client.ok(ops.delete("/outer/inner/leaf"))
    events = [client.next_event()[1:] for _ in range(3)]
    assert events == [
        (EventType.DELETED, p) for p in ("/outer/inner/leaf", "/outer/inner", "/outer")
    ]
    wait_until_gone(client, "/parent")
    for number in (2, 3):
        names = cluster[number].connect().all_ok([ops.sync(), ops.get_children("/")])[1]
        assert names == ["unused", "young", "zookeeper"]
        assert cluster[number].mntr()["zk_digest_mismatches_count"] == "0"


def test_the_next_leader_reaps_what_it_loaded_from_a_snapshot(lab):
    cluster = DynamicEnsemble(lab, config={**CONFIG, "snapCount": 2}, properties=OFTEN)
    cluster.start(2, 3)
    client = cluster[3].connect()
    client.ok(ops.multi(ops.create_container("/c"), ops.create("/c/x")))
    client.ok(ops.multi(ops.create_ttl("/t", ttl_ms=1), ops.create("/t/x")))
    cluster.start(1)
    cluster[3].kill()
    cluster[2].restart()
    client = cluster[1].wait_until_serving().connect()
    client.all_ok([ops.delete("/c/x"), ops.delete("/t/x")])
    wait_until_gone(client, "/c")
    wait_until_gone(client, "/t")


def test_a_container_that_was_never_used_goes_if_a_limit_is_set(lab):
    flags = {**OFTEN, "znode.container.maxNeverUsedIntervalMs": 100}
    client = lab.server(properties=flags).start().connect()
    client.ok(ops.create_container("/unused"))
    wait_until_gone(client, "/unused")


def test_the_reaper_goes_no_faster_than_it_may(lab):
    flags = {**OFTEN, "znode.container.maxPerMinute": 1200}
    client = lab.server(config=CONFIG, properties=flags).start().connect()
    began = time.monotonic()
    client.all_ok(ops.create_ttl(f"/t{number}", ttl_ms=1) for number in range(11))
    wait_for(lambda: client.ok(ops.get_children("/")) == ["zookeeper"], "all to be reaped")
    assert time.monotonic() - began > 0.45


def test_ttl_nodes_of_zookeeper_3_5_3_are_read_when_that_is_asked(lab):
    seldom = {"znode.container.checkIntervalMs": HOUR_MS}
    server = lab.server(config={**CONFIG, "emulate353TTLNodes": "true"}, properties=seldom)
    plant_snapshot(server.data_dir, {"/old": 0}, owner=-(2**63) + HOUR_MS)
    # Taken for an ephemeral, it would have an owner, and go at the start.
    assert server.start().connect().ok(ops.exists("/old")).owner == 0
    server.properties = OFTEN
    wait_until_gone(server.restart().connect(), "/old")


@pytest.mark.own_behaviour
def test_ttl_nodes_outlast_a_start_without_extended_types(lab):
    server = lab.server(config={**CONFIG, "snapCount": 2}, properties=OFTEN).start()
    server.connect().ok(ops.create_ttl("/t", ttl_ms=HOUR_MS))
    server.config["extendedTypesEnabled"] = None
    client = server.restart().connect()
    assert client.call(ops.create_ttl("/u", ttl_ms=1)).err == Err.UNIMPLEMENTED
    assert client.ok(ops.get_children("/")) == ["t", "zookeeper"]


def zkcli(server, *commands):
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
    main = ["org.apache.zookeeper.ZooKeeperMain", "-server", server.address]
    return subprocess.check_output(
        [*JAVA, quiet, "-cp", classpath(), *main],
        input="\n".join([*commands, "quit\n"]),
        text=True,
        timeout=WAIT_LIMIT,
    )


def test_quotas_set_with_zkcli_are_counted_and_enforced_on_every_member(lab):
    cluster = DynamicEnsemble(lab, config=CONFIG)
    cluster.start(2, 3)
    client = cluster[2].connect()
    client.all_ok(ops.create(path, b"12") for path in ("/count", "/bytes", "/soft"))
    zkcli(cluster[2], "setquota -N 3 /count", "setquota -B 10 /bytes", "setquota -n 1 /soft")

    def errors(client, *writes):
        return [client.call(write).err for write in writes]

    over = [Err.OK, Err.OK, Err.QUOTA_EXCEEDED]
    assert errors(client, *(ops.create(f"/count/{name}") for name in "abc")) == over
    assert errors(client, *(ops.set_data("/bytes", bytes(n)) for n in (5, 10, 11))) == over
    client.ok(ops.create("/soft/over", b"345"))
    wait_for(lambda: "Quota exceeded" in cluster[3].log(), "the warning")

    cluster.start(1)
    cluster[3].kill()
    cluster[2].restart()
    client = cluster[1].wait_until_serving().connect()
    assert errors(client, ops.create("/count/c")) == [Err.QUOTA_EXCEEDED]
    output = zkcli(cluster[1], "listquota /soft", "listquota /bytes", "delquota -N /count")
    assert "Output stat for /soft count=2,bytes=5" in output
    assert "Output stat for /bytes count=1,bytes=10" in output
    assert "byteHardLimit=10" in output
    client.ok(ops.create("/count/c"))
