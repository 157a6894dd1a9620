"""Clients that write and read through any fault, and a check of all that they were told.

Each write adds a sequential child to one znode and puts its name in that znode's data. So the
children show the one order of all writes, and each read shows how much of that order it saw.
"""

import math
import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import Self

from . import ops
from .client import Client, Closed, Session
from .ops import Request
from .programs import Kind
from .records import Err
from .server import Server
from .waiting import WAIT_LIMIT, wait_for

ROOT = "/history"
OWNERS = "/owners"


@dataclass
class RecordedCall:
    client: int
    kind: str
    """A `write`, a `read`, a `synced read`, or a `linearizable read`."""
    began: float
    ended: float = math.inf
    """Stays so if no answer came."""
    name: str = ""
    """Of this write, or of the last write that this read saw."""
    place: int | None = None
    """How many writes there were, this one included, as the client was told."""


def check(
    calls: Sequence[RecordedCall], order: Sequence[str], syncs_are_fresh: bool = True
) -> None:
    """`calls` has each client's in the order sent; `order` names the writes that survived."""
    places = {name: place for place, name in enumerate(order, 1)}
    assert len(places) == len(order), "a write was applied twice"
    writes = {call.name for call in calls if call.kind == "write"}
    assert writes >= places.keys(), "a write was invented"
    placed = []
    for call in calls:
        place = places.get(call.name) if call.name or call.place is None else 0
        if call.place is not None:
            assert place is not None, f"a write was lost: {call}"
            assert place == call.place, f"a write moved to {place}: {call}"
        if place is not None:
            # A read comes between two writes.
            placed.append((place + (0 if call.kind == "write" else 0.5), call))
    latest: dict[int, float] = {}
    for point, call in placed:
        assert point >= latest.get(call.client, 0), f"a client's calls are out of order: {call}"
        latest[call.client] = point
    # A plain read may be stale, but nothing may see the future.
    fresh = ["write", "linearizable read", *["synced read"] * syncs_are_fresh]
    newest: RecordedCall | None = None
    for _, call in sorted(placed, key=lambda entry: (entry[0], entry[1].began)):
        if call.kind in fresh and (newest is None or call.began > newest.began):
            newest = call
        assert not newest or newest.began <= call.ended, f"not linearizable: {call}, {newest}"


class Worker:
    """One session with one ephemeral znode. It moves to any server when it loses its own."""

    def __init__(self, number: int, servers: Sequence[Server], wait_limit: float) -> None:
        self.number = number
        self.calls: list[RecordedCall] = []
        self.acknowledged = 0
        self.lost_connections = 0
        self._servers = servers
        self._wait_limit = wait_limit
        self._random = random.Random(number)
        self._names = (f"{number}.{n}" for n in count())
        self._server = servers[number % len(servers)]
        self._client = self._server.connect()
        self._client.ok(ops.create(f"{OWNERS}/{number}", flags=ops.EPHEMERAL))
        self._client.socket.settimeout(wait_limit)
        self.session: Session = self._client.session
        self._last_zxid = 0

    def work(self, done: threading.Event) -> None:
        # The pause leaves the servers some of the machine.
        while not done.wait(self._random.uniform(0, 0.02)):
            try:
                self._burst()
            except OSError:
                self.lost_connections += 1
                self._last_zxid = max(self._last_zxid, self._client.last_zxid)
                self._client.disconnect()
                while not (self._reconnect() or done.wait(0.05)):
                    pass
        self._client.disconnect()

    def _reconnect(self) -> bool:
        self._server = self._random.choice(self._servers)
        try:
            wait_limit = min(self._wait_limit, self._server.handshake_wait_limit())
            self._client = Client(self._server.port, wait_limit)
            self._client.handshake(self.session, last_zxid=self._last_zxid)
        except OSError:
            self._client.disconnect()
            return False
        self._client.wait_up_to(self._wait_limit)
        # Each reply may bring a new password.
        self.session = self._client.session
        return True

    def _burst(self) -> None:
        kinds = self._random.choices(["write", "read", "synced read"], [4, 1, 1], k=5)
        calls = [RecordedCall(self.number, kind, time.monotonic()) for kind in kinds]
        requests = [self._requests(call) for call in calls]
        for call in calls:
            # A ZooKeeper leader answers its own clients' sync before it has applied all commits.
            if call.kind == "synced read" and self._server.kind is not Kind.RINGKEEPER:
                call.kind = "read"
            if call.kind == "read" and self._server.config.get("ringkeeper.linearizableReads"):
                call.kind = "linearizable read"
        self.calls += calls
        self._client.send(*(request for group in requests for request in group))
        for call, group in zip(calls, requests, strict=True):
            for _ in group:
                reply = self._client.receive()
                # ZooKeeper can take an abandoned handshake for the latest.
                if reply.err == Err.SESSION_MOVED:
                    raise Closed
                assert not reply.err, f"{call} got {reply}"
            if call.kind == "write":
                if reply.value[0][1] == Err.SESSION_MOVED:
                    raise Closed
                assert reply.value[0][0] != -1, f"{call} got {reply}"
                stat = reply.value[1][1]
                self.acknowledged += 1
            else:
                call.name, stat = reply.value[0].decode(), reply.value[1]
            call.ended, call.place = time.monotonic(), stat.version

    def _requests(self, call: RecordedCall) -> list[Request]:
        if call.kind != "write":
            return [ops.sync()] * (call.kind == "synced read") + [ops.get_data(ROOT)]
        call.name = next(self._names)
        child = ops.create(f"{ROOT}/{call.name}-", flags=ops.SEQUENTIAL)
        return [ops.multi(child, ops.set_data(ROOT, call.name.encode()))]


class Workload:
    """Runs for the length of its `with` block. Worker n starts on server n."""

    def __init__(self, servers: Sequence[Server], wait_limit: float = WAIT_LIMIT) -> None:
        with servers[0].connect() as client:
            client.all_ok([ops.create(ROOT), ops.create(OWNERS), ops.close_session()])
        self.workers = [Worker(n, servers, wait_limit) for n in range(max(4, len(servers)))]
        self._done = threading.Event()
        self._pool = ThreadPoolExecutor(len(self.workers))

    def __enter__(self) -> Self:
        self._running = [self._pool.submit(worker.work, self._done) for worker in self.workers]
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._pool.shutdown()
        for future in self._running:
            future.result()

    def progress(self, writes: int = 10) -> None:
        """Waits until every worker has had so many more writes acknowledged."""
        for worker, future in zip(self.workers, self._running, strict=True):
            goal = worker.acknowledged + writes

            def reached(worker: Worker = worker, goal: int = goal) -> bool:
                return worker.acknowledged >= goal or any(f.done() for f in self._running)

            wait_for(reached, f"the writes of worker {worker.number}")
            if future.done():
                future.result()

    def lost_connections(self) -> int:
        return sum(worker.lost_connections for worker in self.workers)

    def check(self, server: Server, syncs_are_fresh: bool = True) -> None:
        """Also that every session has kept its ephemeral znode."""
        with server.connect() as client:
            names = [name.split("-") for name in client.ok(ops.get_children(ROOT))]
            for worker in self.workers:
                assert client.ok(ops.exists(f"{OWNERS}/{worker.number}")).owner == worker.session.id
            client.ok(ops.close_session())
        order = [name for name, _ in sorted(names, key=lambda parts: parts[1])]
        check([call for worker in self.workers for call in worker.calls], order, syncs_are_fresh)
