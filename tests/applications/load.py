"""Steady work for an application, and a record of what it acknowledged."""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Self

PACE = 0.02


class Load:
    """Calls `action` with 0, 1, 2 and so on, one call at a time, within its `with` block.

    An action fails by raising an exception or by giving something false.
    """

    def __init__(self, name: str, action: Callable[[int], object]) -> None:
        self.name = name
        self.acknowledged: list[int] = []
        self.last_begun = 0.0
        """When the latest call that succeeded began."""
        self.failure: Exception | None = None
        self._action = action
        self._times = [time.monotonic()]
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def longest_pause(self, since: float) -> float:
        """Between two successes, of which the second came after `since`."""
        gaps = itertools.pairwise(list(self._times))
        return max(after - before for before, after in gaps if after > since)

    def assert_all_kept(self, found: list[int]) -> None:
        assert_all_kept(self.name, self.acknowledged, found)

    def _run(self) -> None:
        for number in itertools.count():
            if self._done.wait(PACE):
                return
            begun = time.monotonic()
            try:
                if self._action(number):
                    self._times.append(time.monotonic())
                    self.acknowledged.append(number)
                    self.last_begun = begun
            except Exception as error:
                self.failure = error


def assert_all_kept(name: str, acknowledged: list[int], found: list[int]) -> None:
    lost = sorted(set(acknowledged) - set(found))
    assert not lost, f"{len(lost)} acknowledged {name} are lost, such as {lost[:5]}"
    assert len(found) == len(set(found)), f"some {name} were stored twice"


def rising(counter: Callable[[], int]) -> Callable[[int], bool]:
    """For work that an application does by itself: an action that succeeds if more was done."""
    last = counter()

    def action(_: int) -> bool:
        nonlocal last
        before, last = last, counter()
        return last > before

    return action
