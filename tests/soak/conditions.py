"""Conditions that are hard on an ensemble, but no reason for an election."""

import json
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from harness import Ensemble, Lab, wait_for
from harness.load import repeating
from harness.programs import RINGKEEPER
from harness.server import spawn
from harness.waiting import WAIT_LIMIT

from .disk import slow_log_disk
from .rig import DEFAULTS, SteadyWriter, purge, times_looking

CONDITIONS = ["loaded", "slow-flush", "slow-link"]
FLUSH_SECONDS = 0.3
LINK_SECONDS = 0.1
WRITE_GAP = 0.05


@dataclass
class SoakResult:
    seconds: float = 0
    writes: int = 0
    flood_requests: int = 0
    longest_pause: float = 0
    epochs: int = 0
    elections: int = 0
    drops: int = 0

    def is_calm(self) -> bool:
        return self.writes > 0 and not (self.epochs or self.elections or self.drops)


def soak(lab: Lab, condition: str, seconds: float, stop: threading.Event) -> SoakResult:
    ensemble, outcome = lab.ensemble(config=DEFAULTS), SoakResult()
    with ExitStack() as stack:
        if condition == "slow-flush":
            for member in ensemble.members:
                stack.enter_context(slow_log_disk(member, FLUSH_SECONDS))
        elif condition == "slow-link":
            lab.network(ensemble, LINK_SECONDS)
        ensemble.start()
        writers = [SteadyWriter(member, WRITE_GAP) for member in ensemble.members]
        epoch, looked = epoch_of(ensemble), times_looking(ensemble)
        began = time.monotonic()
        with repeating(*(writer.write for writer in writers)), ExitStack() as load:
            if condition == "loaded":
                load.enter_context(busy_cores(lab))
                load.enter_context(flood(lab, seconds, outcome))
            while (left := began + seconds - time.monotonic()) > 0 and not stop.wait(min(left, 1)):
                for member in ensemble.members:
                    assert member.running(), f"{member} has exited:\n{member.log()[-2000:]}"
                    purge(member)
            outcome.seconds = time.monotonic() - began
        outcome.elections = times_looking(ensemble) - looked
        outcome.epochs = epoch_of(ensemble) - epoch
    outcome.writes = sum(writer.writes for writer in writers)
    outcome.drops += sum(writer.drops for writer in writers)
    outcome.longest_pause = max(writer.longest_pause for writer in writers)
    # A calm run proves nothing if the delay has missed the writes.
    least = {"slow-flush": FLUSH_SECONDS, "slow-link": 2 * LINK_SECONDS}.get(condition, 0)
    most_writes = (time.monotonic() - began) / (least + WRITE_GAP) + 1
    assert all(writer.writes <= most_writes for writer in writers), f"{condition} had no effect"
    return outcome


def epoch_of(ensemble: Ensemble) -> int:
    return int(wait_for(lambda: ensemble.leader().srvr().get("Zxid"), "the zxid"), 16) >> 32


@contextmanager
def busy_cores(lab: Lab) -> Iterator[None]:
    spinners = [
        spawn(
            ["taskset", "--cpu-list", str(core), "sh", "-c", "while :; do :; done"],
            lab.directory,
            lab.directory / "busy.out",
        )
        for core in os.sched_getaffinity(0)
    ]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


@contextmanager
def flood(lab: Lab, seconds: float, outcome: SoakResult) -> Iterator[None]:
    """Reads and writes as fast as the members answer. Adds what it saw to `outcome`."""
    servers = ",".join(server.address for server in lab.servers)
    # The block's end stops it. Its own limit only guards against a run that hangs.
    options = f"--read-percent 50 --warm-up 0 --duration {seconds + WAIT_LIMIT:.0f} --json"
    report, complaints = lab.directory / "flood.json", lab.directory / "flood.out"
    command = [str(RINGKEEPER), "bench", "mixed", "--servers", servers, *options.split()]
    # Its own session keeps Ctrl-C from it, as a second signal would cost its report.
    redirect = ["setsid", "sh", "-c", 'exec "$@" >"$0"', str(report)]
    process = spawn([*redirect, *command], lab.directory, complaints)
    try:
        yield
        process.send_signal(signal.SIGINT)
        process.wait(WAIT_LIMIT)
    finally:
        process.kill()
        process.wait()
    assert report.read_text(), f"the flood gave no report:\n{complaints.read_text()}"
    figures = json.loads(report.read_text())
    outcome.flood_requests = figures["operations"]
    outcome.drops += figures["connections_lost"]
