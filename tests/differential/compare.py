"""Finds the first difference between two servers, and a short program that shows it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from harness import Server

from .programs import Api, ProgramGenerator
from .runner import Run

_SHRINK_ATTEMPTS = 80
_roots = (f"/run{number}" for number in itertools.count())


class Difference(NamedTuple):
    steps: list[int]
    report: str


class ServerPair(NamedTuple):
    reference: Sequence[Server]
    subject: Sequence[Server]
    api: Api
    seed: int
    length: int

    def difference(self) -> str | None:
        found = self._run(None)
        return self._shrink(found).report if found else None

    def _run(self, chosen: list[int] | None) -> Difference | None:
        root = next(_roots)
        program = ProgramGenerator(self.seed, root, self.api).program(self.length)
        chosen = list(range(len(program))) if chosen is None else chosen
        runs = Run(self.reference, root), Run(self.subject, root)
        for count, index in enumerate(chosen, 1):
            expected, actual = (run.step(program[index]) for run in runs)
            if expected != actual:
                chosen = chosen[:count]
                for run in runs:
                    run.finish()
                break
        else:
            expected, actual = (run.finish() for run in runs)
        for wanted, got in itertools.zip_longest(expected, actual):
            if wanted != got:
                lines = [f"session {program[i].session}: {program[i].calls}" for i in chosen]
                lines += [f"ZooKeeper: {wanted}", f"product:   {got}"]
                return Difference(chosen, "\n".join([f"SEEDS={self.seed}", *lines]))
        return None

    def _shrink(self, best: Difference) -> Difference:
        width, start = len(best.steps) // 2, 0
        for _ in range(_SHRINK_ATTEMPTS):
            if start >= len(best.steps):
                width, start = width // 2, 0
            if not width:
                break
            if shorter := self._run(best.steps[:start] + best.steps[start + width :]):
                best = shorter
            else:
                start += width
        return best
