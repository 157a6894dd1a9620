"""The tests that need not pass, from exceptions.toml."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from .results import Method


@dataclass(frozen=True)
class Exceptions:
    """Patterns for `Class#method`."""

    left_out: Sequence[str]
    different: Sequence[str]


def read_exceptions(suite: str) -> Exceptions:
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).get(suite, {})

    def patterns(key: str) -> list[str]:
        return [pattern for entry in tables.get(key, []) for pattern in entry["tests"]]

    return Exceptions(patterns("left_out"), patterns("different"))


def matches(method: Method, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(str(method), pattern) for pattern in patterns)
