"""`ringkeeper bench` and `scripts/compare` work and tell the truth. No test here checks speed."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from harness import PRODUCT, Kind, ops, wait_for
from harness.programs import REPOSITORY, RINGKEEPER

SHORT = "--duration 1 --warm-up 0"
UNTIL_STOPPED = "--duration 150 --warm-up 0"


@pytest.fixture(scope="module", params=list(dict.fromkeys([PRODUCT, Kind.ZOOKEEPER])), ids=str)
def server(request, module_lab):
    return module_lab.server(request.param).start()


@contextmanager
def bench(address, arguments):
    command = [RINGKEEPER, "bench", "--servers", address, *arguments.split()]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0):
    output, complaints = process.communicate()
    assert process.returncode == status, output + complaints
    return output, complaints


def run(address, arguments, status=0):
    with bench(address, arguments) as process:
        return finish(process, status)


def report_of(server, root, arguments, status=0):
    return json.loads(run(server.address, f"{arguments} --parent {root} --json", status)[0])


def children(server, path):
    with server.connect() as client:
        return client.ok(ops.get_children(path))


def await_writes(server, count=20):
    """Waits for `count` txns from now on."""
    first = int(server.srvr()["Zxid"], 16)
    wait_for(lambda: int(server.srvr()["Zxid"], 16) > first + count, "writes")


@pytest.mark.parametrize(
    ("arguments", "timed"),
    [
        ("read -c 4 --keys 50 --threads 2", {"read"}),
        ("read -c 2 --keys 3 --value-size 500000", {"read"}),
        ("write -c 4 --keys 50 --value-size 0", {"write"}),
        ("write -c 1 --keys 3 --value-size 1000000 --rate 20", {"write"}),
        ("mixed -c 4 --keys 50 --read-percent 50", {"read", "write"}),
        ("mixed -c 4 --keys 50 --read-percent 50 --rate 500 --threads 2", {"read", "write"}),
        ("create -c 3 --threads 2 --depth 2", {"create"}),
        ("fanout -c 9 --threads 2", {"event"}),
        ("failover -c 2", {"write"}),
        ("hbase -c 3", {"offset", "session", "new master", "claim"}),
        ("kafka --keys 150", {"new topic", "broker lost", "controller"}),
    ],
)
def test_each_workload_reports_soundly_and_leaves_nothing(server, root, arguments, timed):
    report = report_of(server, root, f"{arguments} {SHORT}")
    assert (report["errors"], report["errors_by_kind"], report["connections_lost"]) == (0, {}, 0)
    assert report["rate"] == pytest.approx(report["operations"] / report["seconds"])
    latencies = report["latency_us"]
    assert set(latencies) == timed | {"all"}
    assert sum(latencies[name]["count"] for name in timed) == latencies["all"]["count"]
    assert latencies["all"]["count"] >= report["operations"]
    for latency in latencies.values():
        ladder = [latency[key] for key in ("p50", "p90", "p99", "p999", "p9999", "max")]
        assert ladder[0] > 0 and ladder == sorted(ladder)
    assert children(server, root) == []


def test_the_count_of_writes_is_the_servers_own(server, lab):
    # On the shared server, other tests' sessions may expire meanwhile.
    server, root = lab.server(server.kind).start(), "/"
    before = int(server.srvr()["Zxid"], 16)
    report = report_of(server, root, f"write -c 2 --keys 5 {SHORT}")
    znodes, sessions = 5 + 1, 2 + 2
    writes = int(server.srvr()["Zxid"], 16) - before - 2 * (znodes + sessions)
    assert report["latency_us"]["write"]["count"] == writes


def test_an_open_loop_sends_no_more_than_its_rate(server, root):
    report = report_of(server, root, f"read -c 3 --threads 2 --keys 5 --rate 200 {SHORT}")
    assert 0 < report["operations"] <= 200


def test_the_table_has_the_percentiles(server, root):
    output, _ = run(server.address, f"mixed -c 2 --keys 5 --parent {root} {SHORT}")
    assert "operations/s" in output and "p99.9" in output
    assert output.split()[-2:] == ["errors", "0"]


def test_idle_sessions_are_kept_alive(server, root):
    # Each connection has a request every four seconds.
    idle = "read -c 4 --keys 1 --rate 1 --session-timeout 2 --duration 5 --warm-up 0"
    assert report_of(server, root, idle)["connections_lost"] == 0


def test_refusals_are_counted_and_ctrl_c_still_cleans_up(server, root):
    arguments = f"write -c 2 --depth 1 --keys 1 --parent {root} --json {UNTIL_STOPPED}"
    with bench(server.address, arguments) as process, server.connect() as client:
        (name,) = wait_for(lambda: client.ok(ops.get_children(root)), "the run's root")
        await_writes(server)
        client.ok(ops.delete(f"{root}/{name}/0"))
        await_writes(server)
        client.ok(ops.create(f"{root}/{name}/0"))
        process.send_signal(signal.SIGINT)
        report = json.loads(finish(process, 130)[0])
    assert report["errors"] > 0 and report["errors_by_kind"] == {"NoNode": report["errors"]}
    assert report["operations"] > 0 and report["seconds"] < 150
    assert children(server, root) == []


def test_lost_connections_are_counted(server, root):
    # A request over jute.maxbuffer costs its connection.
    report = report_of(server, root, f"create -c 2 --depth 1 --value-size 2000000 {SHORT}", 3)
    assert (report["connections_lost"], report["errors_by_kind"]) == (2, {"ConnectionLoss": 2})
    assert report["operations"] == 0
    assert children(server, root) == []


def test_a_failed_setup_names_its_cause_and_cleans_up(server, root):
    assert "NoNode" in run(server.address, f"read --parent {root}/missing", 1)[1]
    too_large = f"read --parent {root} --keys 2 --value-size 2000000"
    assert "2000000 bytes" in run(server.address, too_large, 1)[1]
    assert children(server, root) == []


def test_failover_continues_through_a_restart(server, root):
    with bench(server.address, f"failover --parent {root} --json {UNTIL_STOPPED}") as process:
        await_writes(server)
        server.kill()
        server.start()
        await_writes(server)
        process.send_signal(signal.SIGINT)
        report = json.loads(finish(process, 130)[0])
    assert (report["errors"], report["connections_lost"]) == (0, 1)
    assert report["failover"]["exactly_once"] is True
    assert report["failover"]["writes_in_doubt"] == 1
    assert report["failover"]["longest_pause_ms"] * 1000 >= report["latency_us"]["all"]["p50"]
    assert children(server, root) == []


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("read", 1, "cannot open a session"),
        ("read --threads 3 --connections 2", 2, "--threads cannot exceed"),
        ("fanout --rate 5", 2, "--rate does not apply"),
        ("failover --value-size 7", 2, "at least 8"),
        ("write --depth 60000 --value-size 1000000", 2, "4 GiB"),
        ("read --duration 1m", 2, "expected seconds"),
    ],
)
def test_what_cannot_run_says_why(lab, arguments, status, message):
    assert message in run(lab.server().address, arguments, status)[1]


def compare(arguments, *more):
    quick = "--rounds 1 --warm-up 0 --json"
    command = [REPOSITORY / "scripts/compare", *f"{arguments} {quick}".split(), *more]
    environment = {**os.environ, "RINGKEEPER": str(RINGKEEPER)}
    return json.loads(subprocess.check_output(command, env=environment))


def test_compare_puts_the_programs_side_by_side(tmp_path):
    results = compare("idle write-1 read --seconds 1", "--dir", tmp_path)
    rows = {(row["shape"], row["figure"]): row for row in results["rows"]}
    assert {shape for shape, _ in rows} == {"idle", "read", "write-1"}
    for key, power in [(("read", "rate"), 1), (("write-1", "median"), -1)]:
        ratio = rows[key]["ringkeeper"]["median"] / rows[key]["zookeeper"]["median"]
        assert rows[key]["times_better"] == pytest.approx(ratio**power)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.long
def test_compare_reaches_named_hosts_and_writes_a_report(tmp_path):
    ssh, data, report = tmp_path / "ssh", tmp_path / "the data", tmp_path / "report"
    ssh.write_text(f'#!/bin/sh\necho "$1" >>{tmp_path}/reached\nexec sh -c "$2"\n')
    ssh.chmod(0o755)
    hosts = ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
    arguments = (
        f"write-1 --tls --seconds 0.5 --hosts {','.join(hosts)} --ssh {ssh} --report {report}"
    )
    results = compare(arguments, "--dir", data)
    assert set((tmp_path / "reached").read_text().split()) == set(hosts)
    assert set(results["curves"]["writes"]) == {str(PRODUCT), "zookeeper"}
    assert "| write-1 " in (report / "report.md").read_text()
    assert "zookeeper, p99" in (report / "throughput.svg").read_text()
    assert "99.99" in (report / "percentiles.svg").read_text()
    assert list(data.iterdir()) == []


@pytest.mark.parametrize("workload", ["read --keys 10 --connections 4", "failover"])
def test_a_server_that_is_dead_is_named(lab, server, workload):
    dead = lab.server().address
    output, complaints = run(f"{server.address},{dead}", f"{workload} {SHORT} --json")
    assert f"{dead} was left out" in complaints
    assert any(dead in warning for warning in json.loads(output)["warnings"])
