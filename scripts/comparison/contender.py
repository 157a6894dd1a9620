"""One program's servers, and each kind of measurement on them."""

import json
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from signal import SIGKILL, SIGTERM
from statistics import mean
from typing import Any, Self

from harness import Kind, wait_for
from harness.pki import Pki
from harness.ports import Ports
from harness.programs import RINGKEEPER
from harness.waiting import WAIT_LIMIT, probe_limit

from .hosts import Host, Member
from .shapes import DROPPED, FIRST_RATE, PAUSE, RATE, READY, RESIDENT, Load, Point, Sample

CONFIG = {
    "tickTime": 2000,
    "initLimit": 10,
    "syncLimit": 5,
    "forceSync": "yes",
    "maxClientCnxns": 0,
    "admin.enableServer": "false",
}
IDLE_SECONDS = 1
FAILOVER_SECONDS = 4
WRITES_BEFORE_FAILOVER = 200
KEEPING_UP = 0.95


class MeasurementError(Exception):
    """A run whose figures would mean nothing."""


class Contender:
    """Has a server on each of `hosts`, and kills them on leaving its `with` block."""

    def __init__(
        self,
        kind: Kind,
        hosts: Sequence[Host],
        ports: Ports,
        java: Sequence[str],
        logs: Path,
        pki: Pki | None,
    ) -> None:
        def member(host: Host, port: int) -> Member:
            return Member(host, kind, port, java, logs / str(port))

        self.kind = kind
        self.servers = [member(host, ports.take()) for host in hosts]
        self.warnings: list[str] = []
        """From the latest run."""
        lines = {
            f"server.{myid}": f"{host.address}:{ports.take()}:{ports.take()}"
            for myid, host in enumerate(hosts, 1)
        }
        for myid, server in enumerate(self.servers, 1):
            tls = server.secure(pki, ports.take()) if pki else {}
            server.configure(myid, {**CONFIG, **tls, **(lines if len(hosts) > 1 else {})})
        self._login: list[str] = []
        if pki:
            stores = [f"--trust-store={pki.ca.certificate}", f"--key-store={pki.client.pem}"]
            self._login = [*stores, "--no-hostname-verification"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for server in self.servers:
            server.end(SIGKILL)

    def start(self) -> float:
        """Starts the servers that are not running, and gives the seconds until all serve."""
        started = time.monotonic()
        for server in self.servers:
            if not server.running():
                server.launch()
        for server in self.servers:
            # `wait_for` polls with a growing pause, which would be counted.
            while "Mode" not in server.srvr(probe_limit(started)):
                if not server.running() or time.monotonic() > started + WAIT_LIMIT:
                    log = server.log.read_text(errors="replace")
                    raise MeasurementError(f"{server} did not start:\n{log[-2000:]}")
                time.sleep(0.002)
        return time.monotonic() - started

    def idle(self) -> Sample:
        """Starts the servers and stops them again."""
        seconds = self.start()
        time.sleep(IDLE_SECONDS)
        resident = mean(server.resident_mib() for server in self.servers)
        for server in self.servers:
            server.end(SIGTERM)
        return {READY: seconds * 1000, RESIDENT: resident}

    def load(self, load: Load, seconds: float) -> Sample:
        report = self._measure(load.arguments, seconds, load.warms_up)
        latencies = report["latency_us"]
        return {
            each: report["rate"] if each == RATE else latencies[each.operation][each.percentile]
            for each in load.figures
        }

    def curve(self, workload: str, seconds: float) -> list[Point]:
        """Its last point is the first at which the servers fell behind."""
        points, rate = [], FIRST_RATE
        while True:
            report = self._measure(f"{workload} --connections 64 --rate {rate}", seconds)
            points.append(Point(report["rate"], report["latency_us"]["all"]))
            if points[-1].rate < KEEPING_UP * rate:
                return points
            rate *= 2

    def failover(self, shape: str) -> Sample:
        """Ends the leader while one client of each other server is writing."""
        *survivors, leader = self._followers_first()
        target = _zxid(leader) + WRITES_BEFORE_FAILOVER
        arguments = f"failover -c {len(survivors)} --warm-up 0 --duration {FAILOVER_SECONDS}"
        with _bench(survivors, arguments, self._login) as bench:
            wait_for(lambda: bench.poll() is not None or _zxid(leader) > target, "steady writes")
            leader.end(SIGKILL if shape == "kill" else SIGTERM)
            ended_early = bench.poll() is not None
            report = self._report(bench)
        if ended_early:
            raise MeasurementError(f"the writers finished before {leader} was gone")
        self.start()
        return {PAUSE: report["failover"]["longest_pause_ms"], DROPPED: report["connections_lost"]}

    def _measure(self, arguments: str, seconds: float, warms_up: bool = True) -> dict[str, Any]:
        arguments += f" --duration {seconds} --warm-up {min(seconds / 4, 1) * warms_up}"
        with _bench(self._followers_first(), arguments, self._login) as bench:
            return self._report(bench)

    def _followers_first(self) -> list[Member]:
        """So that a single connection meets the same role in both ensembles."""
        return sorted(self.servers, key=lambda server: _status(server)["Mode"] == "leader")

    def _report(self, bench: subprocess.Popen[str]) -> dict[str, Any]:
        output, complaints = bench.communicate()
        if bench.returncode != 0:
            raise MeasurementError(f"the load on {self.kind} failed:\n{output}{complaints}")
        report: dict[str, Any] = json.loads(output)
        if not report["operations"]:
            raise MeasurementError(f"{self.kind} completed nothing; raise --seconds")
        self.warnings = report["warnings"]
        return report


@contextmanager
def _bench(
    servers: Sequence[Member], arguments: str, login: Sequence[str]
) -> Iterator[subprocess.Popen[str]]:
    addresses = ",".join(server.address for server in servers)
    command = [str(RINGKEEPER), "bench", *shlex.split(arguments), "--servers", addresses, "--json"]
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, *login], stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def _status(server: Member) -> dict[str, str]:
    return wait_for(server.srvr, f"{server} to answer")


def _zxid(server: Member) -> int:
    return int(_status(server)["Zxid"], 16)
