"""Namespaces that outlast the commands which run in them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from .server import spawn
from .waiting import wait_for


class Holder:
    """A process that does nothing but keep the namespaces that the wrapper `unshare` makes."""

    def __init__(self, unshare: Sequence[str], directory: Path) -> None:
        log = directory / "namespaces.log"
        self._process = process = spawn([*unshare, "sleep", "inf"], directory, log)
        self.pid = process.pid
        name = Path(f"/proc/{self.pid}/comm")
        wait_for(lambda: process.poll() is not None or name.read_text() == "sleep\n", "unshare")
        assert process.poll() is None, log.read_text()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
