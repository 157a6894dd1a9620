"""An ensemble with default settings, and a steady writer on each member."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Client, Ensemble, Expired, Lab, Server, ops
from harness.server import file_zxid

DEFAULTS = {
    "tickTime": 2000,
    "initLimit": 10,
    "syncLimit": 5,
    # These undo what the harness sets for tests.
    "maxSessionTimeout": None,
    "preAllocSize": None,
    "ringkeeper.shards": None,
}
SESSION_TIMEOUT_MS = 30_000


@contextmanager
def temporary_lab(name: str, keep_logs: Path | None) -> Iterator[Lab]:
    with (
        tempfile.TemporaryDirectory(prefix=f"ringkeeper-{name}-") as directory,
        Lab(Path(directory)) as lab,
    ):
        try:
            yield lab
        finally:
            if keep_logs:
                keep_logs.mkdir(parents=True, exist_ok=True)
                for server in lab.servers:
                    (keep_logs / f"{name}-{server.home.name}.log").write_text(server.log())


class SteadyWriter:
    """Stays with one member, and resumes its session there if it is dropped."""

    def __init__(self, server: Server, gap: float) -> None:
        self.server = server
        self.writes = 0
        self.drops = 0
        self.epoch = 0
        self.longest_pause = 0.0
        """Between two acknowledgements, and so never less than `gap`."""
        self._gap = gap
        self._client = server.connect(timeout_ms=SESSION_TIMEOUT_MS)
        self._session = self._client.session
        self._is_connected = True
        self._acknowledged_at = time.monotonic()

    def write(self) -> None:
        try:
            if not self._is_connected:
                self._reconnect()
            self._client.ok(ops.set_data("/", b"%100d" % self.writes))
        except OSError:
            self.drops += self._is_connected
            self._is_connected = False
            self._client.disconnect()
        now = time.monotonic()
        self.longest_pause = max(self.longest_pause, now - self._acknowledged_at)
        if self._is_connected:
            self._acknowledged_at, self.epoch = now, self._client.last_zxid >> 32
            self.writes += 1
        time.sleep(self._gap)

    def _reconnect(self) -> None:
        self._client = Client(self.server.port)
        try:
            self._client.handshake(self._session, SESSION_TIMEOUT_MS)
        except Expired as expiry:
            # The next try opens a new session.
            self._session = self._session._replace(id=0)
            raise ConnectionError from expiry
        self._session, self._is_connected = self._client.session, True


def times_looking(ensemble: Ensemble) -> int:
    """How often members have looked for a leader, also where they found the same one."""

    def count(member: Server) -> int:
        return int(member.wait_until_serving().mntr()["zk_looking_count"])

    return sum(map(count, ensemble.members))


def purge(server: Server) -> None:
    """As zkCleanup.sh does. The server's own purges are an hour apart at the least."""
    snapshots = server.snapshots()
    if len(snapshots) > 3:
        logs = [log for log in server.txn_logs() if file_zxid(log) <= file_zxid(snapshots[-3])]
        for file in snapshots[:-3] + logs[:-1]:
            file.unlink(missing_ok=True)
