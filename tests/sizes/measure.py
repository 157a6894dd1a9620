"""Runs a case in a new ensemble, with a bystander on each member."""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

from harness import Client, Lab, Server, ops

from .cases import Case

# ZooKeeper's sample timing, and one shard, so that the bystander shares it with the work.
CONFIG = {
    "tickTime": 2000,
    "initLimit": 10,
    "syncLimit": 5,
    "preAllocSize": None,
    "maxSessionTimeout": 3_600_000,
    "ringkeeper.shards": 1,
}
WAIT_LIMIT = 600


class Figures(NamedTuple):
    phase: str
    seconds: float
    cpu_seconds: float
    """Of the member that used most."""
    peak_mib: float
    """The same, since it started."""
    worst_ping_ms: float


def run_bystander(ports: Sequence[int], asker: Connection) -> None:
    """Reads and pings, and tells its longest wait each time that it is asked."""
    clients = [Client(port).handshake() for port in ports]
    for client in clients:
        # A shard without watches need not look at events.
        client.ok(ops.exists("/zookeeper", watch=True))
    worst = 0.0
    while True:
        for client in clients:
            start = time.monotonic()
            client.all_ok([ops.get_data("/zookeeper"), ops.ping()])
            worst = max(worst, time.monotonic() - start)
        if asker.poll(0.005):
            asker.recv()
            asker.send(worst * 1000)
            worst = 0.0


def peak_mib(server: Server) -> float:
    return server.proc_number("VmHWM") / 1024


def measure(lab: Lab, case: Case, size: int) -> Iterator[Figures]:
    ensemble = lab.ensemble(config=CONFIG, properties=dict(case.properties)).start()
    members, follower = ensemble.members, ensemble.followers()[0]
    client = follower.dial(WAIT_LIMIT).handshake(timeout_ms=3_600_000)
    epoch = client.call(ops.create("/big")).zxid >> 32

    processes = multiprocessing.get_context("spawn")
    ours, theirs = processes.Pipe()
    bystander = processes.Process(target=run_bystander, args=([m.port for m in members], theirs))
    bystander.start()
    theirs.close()

    def worst_ping_ms() -> float:
        ours.send(None)
        return float(ours.recv())

    try:
        worst_ping_ms()
        start, used = time.monotonic(), [member.cpu_ns() for member in members]
        for phase in case.run(follower, client, size):
            seconds = time.monotonic() - start
            cpu = max(m.cpu_ns() - before for m, before in zip(members, used, strict=True)) / 1e9
            yield Figures(phase, seconds, cpu, max(map(peak_mib, members)), worst_ping_ms())
            client.ok(ops.ping())
            start, used = time.monotonic(), [member.cpu_ns() for member in members]
    finally:
        bystander.kill()
        bystander.join()

    last = client.call(ops.set_data("/big", b"done"))
    assert last.zxid >> 32 == epoch, "the work caused an election"
    follower.restart()
    for member in members:
        assert member.connect().all_ok([ops.sync(), ops.exists("/big")])[1] == last.value
        assert member.mntr()["zk_digest_mismatches_count"] == "0"
