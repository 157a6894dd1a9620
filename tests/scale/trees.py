"""Large trees: memory, tail latency, restart, churn and catching up."""

import random
import re
import subprocess
import time
from collections.abc import Iterator

from harness import Kind, Lab, Server, ops
from harness.waiting import probe_limit

from .rig import CONFIG, CREATE, PER_PARENT, VALUE, Sweep, bench, fill, resident_bytes

WAIT_LIMIT = 600
CHURN_RATE = 20_000


def _start(server: Server) -> float:
    """Gives the seconds until it serves."""
    started = time.monotonic()
    server.launch()
    while "Mode" not in server.srvr(probe_limit(started)):
        assert server.running() and time.monotonic() < started + WAIT_LIMIT, server.last_log()
        time.sleep(0.005)
    return time.monotonic() - started


def _live_heap(server: Server) -> int:
    def ask(command: str) -> str:
        return subprocess.check_output(["jcmd", str(server.process.pid), command], text=True)

    ask("GC.run")
    return int(re.findall(r"used (\d+)K", ask("GC.heap_info"))[0]) * 1024


def tree(lab: Lab, znodes: int, kind: Kind) -> Iterator[str]:
    server = lab.server(kind, CONFIG)
    server.java = ["java", f"-Xmx{1000 + znodes // 1000}m"]
    fill(server.start(), znodes)
    report = bench(server, "write --connections 64 --rate 10000 --duration 12")
    yield f"write p99.9 at 10,000 a second: {report['latency_us']['all']['p999'] / 1000:.1f} ms"
    yield f"resident: {resident_bytes(server) / znodes:.0f} B a znode"
    if kind == Kind.ZOOKEEPER:
        yield f"live heap: {_live_heap(server) / znodes:.0f} B a znode"
    count = server.srvr()["Node count"]
    restarts = []
    for _ in range(3):
        server.kill()
        restarts.append(f"{_start(server):.2f} s")
        assert server.srvr()["Node count"] == count
    yield f"restarts after SIGKILL: {', '.join(restarts)}"


def churn(lab: Lab, znodes: int, minutes: int) -> Iterator[str]:
    """Rewrites, deletes and creates again the children of random parents."""
    server = lab.server(config=CONFIG).start()
    fill(server, znodes)
    sweeps = [Sweep(lambda path: ops.set_data(path, VALUE * 2)), Sweep(ops.delete), CREATE]
    client, choice, due = server.connect(), random.Random(1), time.monotonic()
    for minute in range(1, minutes + 1):
        seen = []
        for _ in range(60 * CHURN_RATE // (PER_PARENT * len(sweeps))):
            number = choice.randrange(znodes // PER_PARENT)
            for sweep in sweeps:
                sweep.run(client, number)
                due += PER_PARENT / CHURN_RATE
                time.sleep(max(due - time.monotonic(), 0))
            seen.append(resident_bytes(server) / znodes)
        # Autopurge comes once an hour at most, by when the disk could be full.
        for old in server.snapshots()[:-2] + server.txn_logs()[:-2]:
            old.unlink()
        yield f"minute {minute}: {min(seen):.0f} to {max(seen):.0f} B a znode resident"


def catch_up(lab: Lab, znodes: int) -> Iterator[str]:
    """An empty member joins while a client of the leader writes and reads."""
    ensemble = lab.ensemble(config=CONFIG)
    leader, joiner = ensemble.start_quorum(), ensemble.members[0]
    fill(leader, znodes)
    client, waits, started = leader.connect(), [], time.monotonic()
    joiner.launch()
    while not joiner.mode():
        assert joiner.running() and time.monotonic() < started + WAIT_LIMIT, joiner.last_log()
        for _ in range(20):
            sent = time.monotonic()
            client.all_ok([ops.set_data("/b", VALUE), ops.get_data("/b")])
            waits.append(time.monotonic() - sent)
    yield f"caught up in {time.monotonic() - started:.1f} s"
    yield f"the leader answered {len(waits):,} writes, the slowest in {max(waits) * 1000:.0f} ms"
    assert joiner.srvr()["Node count"] == leader.srvr()["Node count"]
