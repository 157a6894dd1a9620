"""Work that keeps a server busy."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle

from . import ops
from .records import ALL, READ, Acl
from .server import Server
from .waiting import wait_for


@contextmanager
def repeating(*actions: Callable[[], object]) -> Iterator[None]:
    """Repeats each action on its own thread until the block ends. Their failures are raised."""
    done = threading.Event()

    def repeat(action: Callable[[], object]) -> None:
        while not done.is_set():
            action()

    with ThreadPoolExecutor(len(actions)) as pool:
        futures = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            done.set()
    for future in futures:
        future.result()


class LockHolder:
    """A short session with an ephemeral znode. It moves to `others` if its connection is lost."""

    def __init__(self, server: Server, others: Sequence[Server], path: str = "/lock") -> None:
        self.path = path
        self._client = server.connect(timeout_ms=6000)
        self._client.ok(ops.create(self.path, flags=ops.EPHEMERAL))
        self._others = cycle(others)
        self.session = self._client.session

    def ping(self) -> None:
        try:
            self._client.ok(ops.ping())
        except OSError:
            with suppress(OSError):
                self._client = next(self._others).connect(self.session, self.session.timeout_ms)
                # Each reply may bring a new password.
                self.session = self._client.session
        time.sleep(0.1)

    def outlast_its_timeout(self, server: Server) -> None:
        """Waits until a silent session with a longer timeout, begun now, has expired."""
        silent = server.connect(timeout_ms=self.session.timeout_ms + 200)
        silent.ok(ops.create("/silent", flags=ops.EPHEMERAL))
        with server.connect() as client:
            wait_for(lambda: client.call(ops.exists("/silent")).err, "the expiry")


def churn(server: Server, root: str, rounds: int) -> None:
    """Makes the changes that a snapshot can catch by halves, at 15 txns a round.

    They are multis across the tree, new ACLs, and sessions that close with ephemerals.
    """
    parents = [f"{root}/{index}" for index in range(16)]
    with server.connect() as client:
        client.all_ok(map(ops.create, [root, *parents]))
        for turn in range(rounds):
            here, there = parents[turn % 16], parents[(turn * 7 + 3) % 16]
            acl = [Acl(ALL, "world", "anyone"), Acl(READ, "digest", f"user{turn}:hash")]
            with server.connect() as brief:
                brief.send(*(ops.create(f"{p}/e-", flags=3) for p in (here, there, here)))
                client.all_ok(
                    [
                        ops.create(f"{here}/n{turn}", b"first", acl),
                        ops.multi(
                            ops.create(f"{there}/m{turn}"),
                            ops.set_data(here, b"%d" % turn),
                            ops.delete(f"{here}/n{turn}"),
                        ),
                        ops.create(f"{here}/n{turn}", b"second", acl[::-1]),
                        ops.set_acl(there, acl),
                        *(ops.set_data(f"{there}/m{turn}", b"%d" % n) for n in range(6)),
                    ]
                )
                brief.send(ops.close_session())
                assert not any(brief.receive().err for _ in range(4))


def assert_replicates(members: Sequence[Server], path: str) -> None:
    """Each member takes a large write, which all the others then show."""
    value = path.encode() * (600_000 // len(path))
    for member in members:
        with member.connect() as client:
            client.ok(ops.create(f"{path}-{member.port}", value))
    for member in members:
        with member.connect() as client:
            client.ok(ops.sync())
            for writer in members:
                assert client.ok(ops.get_data(f"{path}-{writer.port}"))[0] == value
