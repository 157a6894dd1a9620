"""What idle connections, more shards and more followers cost."""

import resource
from collections.abc import Iterator
from statistics import median

from harness import PRODUCT, Lab, Server, ops

from .rig import CONFIG, bench, resident_bytes

IDLE_CONNECTIONS = 15_000
SHARDS = (1, 8, 32)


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


def sequencer(lab: Lab) -> Iterator[str]:
    """The leader's time for each write, with all clients on the leader."""
    for shards, followers in [*((count, 0) for count in SHARDS), (1, 2), (32, 2)]:
        config = {**CONFIG, "ringkeeper.shards": shards}
        if followers:
            leader = lab.ensemble([PRODUCT] * (followers + 1), config=config).start().leader()
        else:
            leader = lab.server(config=config).start()
        costs = []
        for _ in range(3):
            time_before, zxid_before = leader.cpu_ns("sequencer"), int(leader.srvr()["Zxid"], 16)
            bench(leader, "write --duration 2 --warm-up 0")
            writes = int(leader.srvr()["Zxid"], 16) - zxid_before
            costs.append((leader.cpu_ns("sequencer") - time_before) / writes)
        yield f"{shards} shards, {followers} followers: {median(costs):,.0f} ns for each write"
        for server in lab.servers:
            server.close()
