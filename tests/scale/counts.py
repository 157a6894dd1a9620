"""What a request costs as shards are added: its instructions, system calls and shared stores."""

import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from harness import Client, Lab, Server, ops, wait_for
from harness.programs import compile_c

from .rig import CONFIG, VALUE

SHARDS = (1, 8, 32)
CLIENTS = 32
PATHS = [f"/b/node-{number:08}" for number in range(CLIENTS)]
LINE_BYTES = 64
# Under valgrind, these would follow its speed and not the server's.
UNTIMED = {
    "ringkeeper.commitSpinMicros": 0,
    "ringkeeper.requestSpinMicros": 0,
    "ringkeeper.balanceShards": "false",
}

COUNTER = ["valgrind", "--tool=callgrind", "--callgrind-out-file=counts", "--separate-threads=yes"]
COUNTER += ["--collect-systime=yes", "--compress-strings=no"]

TRACER = ["valgrind", "--tool=lackey", "--log-file=trace"]
TRACER += ["--trace-mem=yes", "--trace-sched=yes", "--trace-syscalls=yes"]
TURN = re.compile(rb"SCHED\[(\d+)\]: +acquired")
ACCESS = re.compile(rb"^ ([LSM]) ([0-9a-f]+),", re.MULTILINE)
PINNING = re.compile(rb"SYSCALL\[\d+,(\d+)\]\(\d+\) \w*sched_setaffinity")

# Sends some requests, and gives their number.
Load = Callable[[], int]


def pipelined(clients: list[Client], requests: list[ops.Request]) -> int:
    for client in clients:
        client.send(*requests)
    errors = [client.receive().err for client in clients for _ in requests]
    assert not any(errors), "a request was refused"
    return len(errors)


def alone(clients: list[Client], requests: list[ops.Request]) -> int:
    for client, request in zip(clients, requests, strict=True):
        client.ok(request)
    return len(clients)


def loads_of(server: Server) -> dict[str, Load]:
    """Starts the server. Every client has a watch elsewhere, and all use the same znodes."""
    server.launch()
    wait_for(lambda: "I/O driver" in server.log(), "the server under valgrind", seconds=600)
    clients = [server.connect() for _ in range(CLIENTS)]
    clients[0].all_ok(ops.create(path, VALUE) for path in ["/b", *PATHS])
    for client in clients:
        client.ok(ops.get_data("/zookeeper", watch=True))
    kinds = {"reads": list(map(ops.get_data, PATHS))}
    kinds["writes"] = [ops.set_data(path, VALUE) for path in PATHS]
    return {
        f"{kind}, {manner.__name__}": partial(manner, clients, requests)
        for manner in (pipelined, alone)
        for kind, requests in kinds.items()
    }


def take_counts(server: Server) -> Counter[str]:
    """Since the last call."""
    subprocess.run(
        ["callgrind_control", "--dump", str(server.process.pid)], check=True, capture_output=True
    )
    totals: Counter[str] = Counter()
    for file in list(server.home.glob("counts.*")):
        text = file.read_text()
        file.unlink()
        thread = (
            "sequencer"
            if "sequencer_io::event_loop" in text
            else "shards"
            if "client_io::event_loop" in text
            else ""
        )
        if thread:
            instructions, calls = re.findall(r"^summary: (\d+) (\d+)", text, re.MULTILINE)[0]
            totals.update({thread: int(instructions), "calls": int(calls) - clock_reads(text)})
    return totals


def clock_reads(counts: str) -> int:
    """Only under valgrind are these system calls."""
    own = re.findall(r"^fn=.*clock_gettime.*\n((?:.+\n)+)", counts, re.MULTILINE)
    costs = re.sub(r"^calls=.*\n.*\n", "", "".join(own), flags=re.MULTILINE)
    return sum(map(int, re.findall(r"^[-+*\d]+ \d+ (\d+)", costs, re.MULTILINE)))


def instructions(lab: Lab) -> Iterator[str]:
    for count in SHARDS:
        server = lab.server(config={**CONFIG, **UNTIMED, "ringkeeper.shards": count})
        server.wrapper = COUNTER
        for name, load in loads_of(server).items():
            load()
            take_counts(server)
            requests = sum(load() for _ in range(60))
            each = {key: total / requests for key, total in take_counts(server).items()}
            yield (
                f"{count} shards, {name}: {each['shards']:,.0f} instructions on shards, "
                f"{each.get('sequencer', 0):,.0f} on the sequencer, "
                f"{each['calls']:.2f} system calls"
            )
        server.close()


def stores_by_thread(trace: bytes) -> defaultdict[bytes, Counter[int]]:
    """For each cache line that the thread used. A line that it only read has 0."""
    threads: defaultdict[bytes, Counter[int]] = defaultdict(Counter)
    turns = TURN.split(trace)
    for thread, turn in zip(turns[1::2], turns[2::2], strict=True):
        for (kind, address), count in Counter(ACCESS.findall(turn)).items():
            threads[thread][int(address, 16) // LINE_BYTES] += count * (kind != b"L")
    return threads


def sharing(lab: Lab) -> Iterator[str]:
    """On epoll, since glommio needs a clock that runs."""
    settings = {"ringkeeper.ioDriver": "epoll", "ringkeeper.pin": "true", "preAllocSize": 4096}
    for count in SHARDS:
        server = lab.server(config={**CONFIG, **UNTIMED, **settings, "ringkeeper.shards": count})
        # The tracer is so slow that periodic work would hide all else.
        server.wrapper = [str(compile_c("stop_clock", lab.directory)), *TRACER]
        loads = loads_of(server)
        with (server.home / "trace").open("rb") as trace:
            # The trace names no threads, but the shards pin themselves, and then the sequencer.
            pinned = [it for it in dict.fromkeys(PINNING.findall(trace.read())) if it != b"1"]
            for name, load in loads.items():
                load()
                trace.seek(0, 2)
                requests = load()
                threads = stores_by_thread(trace.read())
                every = [threads[thread] for thread in pinned]
                users = Counter(line for stores in every for line in stores)
                shared = sum(n for stores in every for line, n in stores.items() if users[line] > 1)
                writers = Counter(line for stores in every[:count] for line in +stores)
                by_all = [line for line, shards in writers.items() if shards == count > 1]
                common = sum(stores[line] for stores in every[:count] for line in by_all)
                yield (
                    f"{count} shards, {name}: {shared / requests:.2f} stores to lines that another "
                    f"thread uses, {common / requests:.2f} to lines that all shards write"
                )
        server.close()
        (server.home / "trace").unlink()
