"""Waiting on conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Long enough for a loaded machine. Only a failing test waits this long.
WAIT_LIMIT = 60.0


def wait_for(condition: Callable[[], T | None], what: str, seconds: float = WAIT_LIMIT) -> T:
    """Polls `condition` until it gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def probe_limit(started: float) -> float:
    """The seconds to wait for one `srvr` while a start is timed.

    A ZooKeeper that is starting may leave one unanswered. That wait must add little to its time.
    """
    return max(0.02, (time.monotonic() - started) / 10)
