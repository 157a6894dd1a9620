"""Which cache lines the shards share, from a trace of every load and store outside the kernel."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Lab, ops

from .rig import CONFIG, PER_PARENT, Sweep, fill, parent

SHARDS = 4
LONE_REQUESTS = 100
LINE_BYTES = 64
TRACER = ["valgrind", "--tool=lackey", "--trace-mem=yes", "--trace-sched=yes", "--log-file=trace"]
# A thread's turn, or a load, store or modification with its address and length.
EVENT = re.compile(rb"SCHED\[(\d+)\]: +acquired|^ ([LSM]) ([0-9a-f]+),(\d+)$", re.MULTILINE)


def stores_by_thread(trace: Path, start: int) -> dict[bytes, Counter[int]]:
    """From this offset on, for each line that the thread used. A line that it only read has 0."""
    threads: defaultdict[bytes, Counter[int]] = defaultdict(Counter)
    stores: Counter[int] = Counter()
    with trace.open("rb") as file:
        file.seek(start)
        events = EVENT.finditer(file.read())
    for turn, kind, address, length in (event.groups() for event in events):
        if turn:
            stores = threads[turn]
            continue
        first = int(address, 16)
        for line in range(first // LINE_BYTES, (first + int(length) - 1) // LINE_BYTES + 1):
            stores[line] += kind != b"L"
    return threads


def sharing(lab: Lab) -> Iterator[str]:
    """All shards read the same znodes. Writes, which must share, show that the trace can tell."""
    settings = {"ringkeeper.shards": SHARDS, "preAllocSize": 1024}
    server = lab.server(config={**CONFIG, **settings})
    server.wrapper, trace = TRACER, server.home / "trace"
    fill(server.start(), PER_PARENT)
    clients, sweep = [server.connect() for _ in range(SHARDS)], Sweep(ops.get_data)

    def pipelined_reads() -> int:
        for client in clients:
            sweep.run(client, 0)
        return SHARDS * PER_PARENT

    def lone(request: ops.Request) -> int:
        for client in clients * LONE_REQUESTS:
            client.ok(request)
        return SHARDS * LONE_REQUESTS

    # The trace names no threads, but the shards are the busiest while there are only reads.
    start = trace.stat().st_size
    pipelined_reads()
    threads = stores_by_thread(trace, start)
    shards = sorted(threads, key=lambda thread: threads[thread].total())[-SHARDS:]
    loads: dict[str, Callable[[], int]] = {
        "pipelined reads": pipelined_reads,
        "lone reads": lambda: lone(ops.get_data(parent(0))),
        "lone writes": lambda: lone(ops.set_data(parent(0), b"")),
    }
    for name, run in loads.items():
        start, began = trace.stat().st_size, time.monotonic()
        count, seconds = run(), time.monotonic() - began
        threads = stores_by_thread(trace, start)
        users = Counter(line for shard in shards for line in threads[shard])
        stores = sum((threads[shard] for shard in shards), Counter[int]())
        shared = sum(number for line, number in stores.items() if users[line] > 1)
        yield (
            f"{count:,} {name} in {seconds:.0f} s: {shared:,} of the shards' {stores.total():,} "
            "stores are to a line that another shard uses"
        )
