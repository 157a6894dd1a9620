"""What a request costs as shards are added, from a trace of all that runs outside the kernel."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from harness import Client, Lab, ops

from .rig import CONFIG, VALUE

SHARDS = (1, 8, 32)
CLIENTS = 32
LINE_BYTES = 64
TRACER = ["valgrind", "--tool=lackey", "--log-file=trace"]
TRACER += ["--trace-mem=yes", "--trace-sched=yes", "--trace-syscalls=yes"]
# The tracer slows the server a thousand times, so nothing may depend on the time.
UNTIMED = {
    "tickTime": 3_600_000,
    "ringkeeper.commitSpinMicros": 0,
    "ringkeeper.balanceShards": "false",
    "ringkeeper.pin": "true",
    "preAllocSize": 4096,
}
TURN = re.compile(rb"SCHED\[(\d+)\]: +acquired")
ACCESS = re.compile(rb"^ ([LSM]) ([0-9a-f]+),", re.MULTILINE)
CALL = re.compile(rb"SYSCALL\[\d+,(\d+)\]\(\d+\) (?!\.\.\.)(\w*)")


@dataclass
class Thread:
    instructions: int = 0
    calls: int = 0
    # For each cache line that the thread used. A line that it only read has 0.
    stores: Counter[int] = field(default_factory=Counter)


def threads_in(trace: bytes) -> defaultdict[bytes, Thread]:
    threads: defaultdict[bytes, Thread] = defaultdict(Thread)
    turns = TURN.split(trace)
    for number, turn in zip(turns[1::2], turns[2::2], strict=True):
        threads[number].instructions += turn.count(b"I  ")
        for (kind, address), count in Counter(ACCESS.findall(turn)).items():
            threads[number].stores[int(address, 16) // LINE_BYTES] += count * (kind != b"L")
    for number, _ in CALL.findall(trace):
        threads[number].calls += 1
    return threads


def pinned_threads(trace: bytes) -> list[bytes]:
    """The trace names no threads. But the shards pin themselves in turn, and then the sequencer."""
    calls = CALL.findall(trace)
    return [number for number, name in calls if name == b"sys_sched_setaffinity" and number != b"1"]


def summary(shards: list[Thread], sequencer: Thread, requests: int) -> str:
    every = [*shards, sequencer]
    users = Counter(line for thread in every for line in thread.stores)
    shared = sum(n for thread in every for line, n in thread.stores.items() if users[line] > 1)
    writers = Counter(line for shard in shards for line, n in shard.stores.items() if n)
    by_all = {line for line, count in writers.items() if count == len(shards) > 1}
    common = sum(shard.stores[line] for shard in shards for line in by_all)
    return (
        f"{sum(shard.instructions for shard in shards) / requests:,.0f} instructions on shards, "
        f"{sequencer.instructions / requests:,.0f} on the sequencer, "
        f"{sum(thread.calls for thread in every) / requests:.2f} system calls, "
        f"{shared / requests:.1f} stores to shared lines, "
        f"{common / requests:.2f} to lines that all shards write"
    )


def pipelined(clients: list[Client], requests: list[ops.Request]) -> int:
    for client in clients:
        client.send(*requests)
    errors = [client.receive().err for client in clients for _ in requests]
    assert not any(errors), "a request was refused"
    return len(clients) * len(requests)


def alone(clients: list[Client], requests: list[ops.Request]) -> int:
    for client, request in zip(clients * 2, requests * 2, strict=True):
        client.ok(request)
    return 2 * len(clients)


def counts(lab: Lab) -> Iterator[str]:
    """Every client has a watch elsewhere, and all use the same znodes."""
    paths = [f"/b/node-{number:08}" for number in range(CLIENTS)]
    reads = [ops.get_data(path) for path in paths]
    writes = [ops.set_data(path, VALUE) for path in paths]
    for count in SHARDS:
        server = lab.server(config={**CONFIG, **UNTIMED, "ringkeeper.shards": count})
        server.wrapper = TRACER
        clients = [server.start().connect(), *(server.connect() for _ in range(CLIENTS - 1))]
        clients[0].all_ok(ops.create(path, VALUE) for path in ["/b", *paths])
        for client in clients:
            client.ok(ops.get_data("/zookeeper", watch=True))
        with (server.home / "trace").open("rb") as trace:
            *shards, sequencer = pinned_threads(trace.read())
            assert len(shards) == count, "the shards were not found in the trace"
            for manner in pipelined, alone:
                for kind, requests in ("reads", reads), ("writes", writes):
                    # The first time, buffers grow and samples are dense.
                    manner(clients, requests)
                    trace.seek(0, 2)
                    made = manner(clients, requests)
                    threads = threads_in(trace.read())
                    figures = summary([threads[it] for it in shards], threads[sequencer], made)
                    yield f"{count} shards, {kind}, {manner.__name__}: {figures}"
        server.close()
        (server.home / "trace").unlink()
