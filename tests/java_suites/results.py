"""What became of a test."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path


@dataclass(frozen=True)
class Method:
    """One test, with all the cases of its parameters."""

    class_name: str
    name: str

    @property
    def short_class_name(self) -> str:
        return self.class_name.rpartition(".")[2]

    def __str__(self) -> str:
        return f"{self.short_class_name}#{self.name}"


class Outcome(Enum):
    PASSED = "PASSED"
    FAILED = "FAILED"
    SKIPPED = "SKIPPED"


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    servers: int
    """How many servers the test started."""
    cause: str
    log: Path


def read_results(
    text: str, methods: Sequence[Method], finished: bool, log: Path
) -> dict[Method, Result]:
    """Reads the output of RunTests.java. `finished` is whether its JVM ran to the end."""
    lines: dict[str, list[Result]] = {}
    latest = ""
    for line in text.split("\n")[:-1]:
        latest, outcome, servers, cause = line.split("\t")
        lines.setdefault(latest, []).append(Result(Outcome(outcome), int(servers), cause, log))
    lost = Result(Outcome.FAILED, 0, "The JVM ended or hung before the test was done", log)
    if not finished:
        # The latest method may have had more cases to run.
        lines.setdefault(latest, []).append(lost)
    of_class = [result for result in lines.get("*", []) if result.outcome is not Outcome.PASSED]
    return {method: _worst(lines.get(method.name) or of_class or [lost]) for method in methods}


def _worst(cases: Sequence[Result]) -> Result:
    order = [Outcome.FAILED, Outcome.PASSED, Outcome.SKIPPED]
    return min(cases, key=lambda case: order.index(case.outcome))
