"""`ringkeeper bench replay`, on logs that ZooKeeper wrote."""

import json
import os
import random
import subprocess
from collections import Counter
from datetime import datetime

import pytest

from harness import Acl, Kind, ops
from harness.commands import run
from harness.programs import REPOSITORY, RINGKEEPER
from harness.records import READ

pytestmark = pytest.mark.own_behaviour

SECRET = b"recorded-secret"


@pytest.fixture(scope="module")
def source(module_lab):
    """Sessions that make, change and delete one another's znodes."""
    server = module_lab.server(Kind.ZOOKEEPER).start()
    clients, chance = [server.connect() for _ in range(5)], random.Random(1)
    for number in range(40):
        parent, child = f"/p{number % 3}", f"/p{number % 3}/c"
        for request in (
            ops.create(parent, SECRET),
            ops.multi(ops.create(child, bytes(number)), ops.set_data(parent, None)),
            ops.set_data(child, SECRET * 2),
            ops.set_acl(child, [Acl(READ, "ip", "10.0.0.1")]),
            ops.delete(child),
            ops.delete(parent),
        ):
            chance.choice(clients).ok(request)
    assert clients[0].call(ops.delete("/missing")).err
    clients[0].all_ok(
        [ops.create("/lock-", flags=ops.EPHEMERAL | ops.SEQUENTIAL), ops.close_session()]
    )
    server.stop()
    return server


def replay(source, servers, *options):
    addresses = ",".join(server.address for server in servers)
    where = source.data_dir, "--log-dir", source.log_dir, "--servers", addresses
    return json.loads(run("bench", "replay", *where, "--json", *options).stdout)


def logged(server):
    lines = run("inspect", "log", server.log_dir, "--json").stdout.splitlines()
    return [json.loads(line) for line in lines]


def test_every_write_arrives_in_an_order_that_works_and_no_data_leaves(lab, source):
    ensemble = lab.ensemble().start()
    options = "--speed", "max", "--read-percent", 75, "--watch-percent", 50
    report = replay(source, ensemble.members, *options)
    counts = {name: row["count"] for name, row in report["latency_us"].items()}
    assert counts == {"write": 201, "multi": 41, "read": 3 * 241, "all": 965}
    assert (report["errors"], report["operations"]) == (0, 965)
    assert report["replay"]["events"] > 0
    leader = ensemble.leader()
    assert leader.connect().ok(ops.get_children("/")) == ["zookeeper"]
    operations = Counter(txn["op"] for txn in logged(leader))
    assert (operations["setData"], operations["setAcl"], operations["multi"]) == (40, 40, 41)
    assert not any(SECRET in log.read_bytes() for log in leader.txn_logs())


def test_it_keeps_to_the_recorded_pace_and_can_begin_late(server, source):
    txns = logged(source)
    ends = [datetime.fromisoformat(txn["time"]) for txn in (txns[5], txns[-1])]
    recorded = (ends[1] - ends[0]).total_seconds()
    assert replay(source, [server], "--speed", recorded / 1.5)["seconds"] >= 1.4

    late = next(txn["time"] for txn in reversed(txns) if txn["op"] == "setAcl")
    report = replay(source, [server], "--since", late)
    assert 5 <= report["replay"]["recorded_writes"] < 242
    assert report["errors"] == 0


def test_what_cannot_be_replayed_says_why(server, source):
    said = run("bench", "replay", source.data_dir, "--servers", server.address, status=1).stderr
    assert "--log-dir" in said
    assert "does not apply" in run("bench", "read", "--speed", 2, status=2).stderr


def test_compare_puts_it_beside_zookeeper(source, tmp_path):
    arguments = f"{source.data_dir} --log-dir {source.log_dir} --speed max"
    command = [REPOSITORY / "scripts/compare", "--replay", arguments, "--dir", tmp_path, "--json"]
    environment = {**os.environ, "RINGKEEPER": str(RINGKEEPER)}
    output = subprocess.check_output([*command, "--rounds=1", "--warm-up=0"], env=environment)
    rows = [(row["shape"], row["figure"]) for row in json.loads(output)["rows"]]
    assert rows == [("replay", "rate"), ("replay", "median"), ("replay", "p99")]
