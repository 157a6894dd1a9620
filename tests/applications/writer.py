"""A Java program that stores numbers in an application, and a second run that reads them back."""

import re
from collections.abc import Sequence

from .deployment import WAIT_LIMIT, Deployment, Program
from .load import Load, assert_all_kept, rising


class Writer:
    """The program takes `write` or `read`, and an address. The file `stop` ends its writing."""

    def __init__(
        self, deployment: Deployment, name: str, command: Sequence[str], address: str
    ) -> None:
        self.deployment = deployment
        self.command = command
        self.program = deployment.launch("writer", *command, "write", address)
        deployment.wait_for(self._count, f"the first {name}", self.program)
        self.load = Load(name, rising(self._count))

    def stop(self) -> None:
        (self.program.output.parent / "stop").touch()
        _wait_for_success(self.program)

    def failures(self) -> int:
        return len(re.findall("^failed: ", self.program.log(), re.MULTILINE))

    def assert_all_kept(self, address: str) -> None:
        reader = self.deployment.launch("reader", *self.command, "read", address)
        _wait_for_success(reader)
        acknowledged = _numbers(self.program, "acknowledged")
        assert_all_kept(self.load.name, acknowledged, _numbers(reader, "found"))

    def _count(self) -> int:
        return self.program.count("acknowledged ")


def _numbers(program: Program, word: str) -> list[int]:
    return [*map(int, re.findall(rf"^{word} (\d+)$", program.log(), re.MULTILINE))]


def _wait_for_success(program: Program) -> None:
    assert program.process.wait(WAIT_LIMIT) == 0, program.log()[-2000:]
