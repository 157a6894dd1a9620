"""What idle connections, more shards and more followers cost."""

import re
import resource
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import PRODUCT, Lab, Server, ops, wait_for

from .rig import CONFIG, PER_PARENT, Sweep, bench, cpu_ns, fill, resident_bytes

IDLE_CONNECTIONS = 15_000
SHARDS = (1, 2, 4, 8)


def idle(lab: Lab) -> Iterator[str]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    alone, crowded = (lab.server(config=CONFIG).start() for _ in range(2))
    before = resident_bytes(crowded)
    for _ in range(IDLE_CONNECTIONS):
        crowded.connect().ok(ops.exists("/zookeeper", watch=True))
    cost = (resident_bytes(crowded) - before) / IDLE_CONNECTIONS
    yield f"{IDLE_CONNECTIONS:,} sessions with a watch: {cost:,.0f} B each"

    def latency(server: Server) -> float:
        report = bench(server, "read -c 1 -d 1 --duration 0.2 --warm-up 0.05")
        return float(report["latency_us"]["all"]["p50"])

    # The machine's speed can change within seconds, so the rounds are short and paired.
    rounds = [(latency(alone), latency(crowded)) for _ in range(61)]
    usual = median(without for without, _ in rounds)
    added = median(beside - without for without, beside in rounds)
    yield f"one read in flight, median: {usual:.1f} µs without them, {added:+.1f} µs beside them"


def instructions_in(function: str, counts: Path) -> int:
    """With all that it calls."""
    command = ["callgrind_annotate", "--inclusive=yes", "--threshold=100", str(counts)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return next(int(line.split()[0].replace(",", "")) for line in lines if f"{function} " in line)


def instructions(lab: Lab) -> Iterator[str]:
    """Of all threads, outside the kernel, for reads that come a thousand at a time."""
    get, parents, rounds = Sweep(ops.get_data), 10, 100
    for shards in SHARDS:
        server = lab.server(config={**CONFIG, "ringkeeper.shards": shards})
        server.wrapper = ["valgrind", "--tool=callgrind", "--callgrind-out-file=counts"]
        fill(server.start(), parents * PER_PARENT)
        clients = [server.connect() for _ in range(max(SHARDS))]
        control = ["callgrind_control", str(server.process.pid)]
        subprocess.run([*control, "--zero"], check=True, capture_output=True)
        for number in range(rounds):
            for client in clients:
                get.run(client, number % parents)
        subprocess.run([*control, "--dump"], check=True, capture_output=True)
        counts = server.home / "counts.1"
        wait_for(counts.exists, "callgrind's counts")
        total = int(re.findall(r"^summary: (\d+)", counts.read_text(), re.MULTILINE)[0])
        reads = rounds * len(clients) * PER_PARENT
        sampling = instructions_in("Core>::sample", counts) / reads
        yield f"{shards} shards: {total / reads:.0f} for each read, {sampling:.0f} of them sampling"
        server.close()


def sequencer(lab: Lab) -> Iterator[str]:
    """The leader's time for each write, with all clients on the leader."""
    for shards, followers in [*((count, 0) for count in SHARDS), (1, 2), (1, 4)]:
        config = {**CONFIG, "ringkeeper.shards": shards}
        if followers:
            leader = lab.ensemble([PRODUCT] * (followers + 1), config=config).start().leader()
        else:
            leader = lab.server(config=config).start()
        costs = []
        for _ in range(3):
            time_before, zxid_before = cpu_ns(leader, "sequencer"), int(leader.srvr()["Zxid"], 16)
            bench(leader, "write --duration 2 --warm-up 0")
            writes = int(leader.srvr()["Zxid"], 16) - zxid_before
            costs.append((cpu_ns(leader, "sequencer") - time_before) / writes)
        yield f"{shards} shards, {followers} followers: {median(costs):,.0f} ns for each write"
        for server in lab.servers:
            server.close()
