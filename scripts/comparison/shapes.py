"""The loads, and the figures taken from each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    higher_is_better: bool = False
    operation: str = "all"
    percentile: str = "p50"
    """These two place a latency in the report of `ringkeeper bench`."""


RATE = Figure("rate", "/s", higher_is_better=True)
MEDIAN = Figure("median", "µs")
P99 = Figure("p99", "µs", percentile="p99")
READY = Figure("time to ready", "ms")
RESIDENT = Figure("resident memory", "MiB")
PAUSE = Figure("pause in writes", "ms")
DROPPED = Figure("clients dropped", "")

Sample = dict[Figure, float]


@dataclass(frozen=True)
class Load:
    arguments: str
    """For `ringkeeper bench`."""
    figures: tuple[Figure, ...]
    warms_up: bool = True
    """Whether the first part of a run goes unmeasured."""


def _phases(*names: str) -> tuple[Figure, ...]:
    return tuple(Figure(f"{name}, median", "µs", operation=name) for name in names)


LOADS = {
    "read": Load("read --connections 32 --depth 32", (RATE,)),
    "mix": Load("mixed --connections 32 --depth 32 --read-percent 90", (RATE,)),
    "write": Load("write --connections 32 --depth 32", (RATE,)),
    "read-many": Load("read --connections 256 --depth 1", (RATE,)),
    "read-1": Load("read --connections 1 --depth 1", (MEDIAN, P99)),
    "write-1": Load("write --connections 1 --depth 1", (MEDIAN, P99)),
    "paced": Load("mixed --connections 64 --rate 10000 --read-percent 90", (MEDIAN, P99)),
    "fanout": Load("fanout --connections 1000", (MEDIAN, P99)),
    "hbase": Load("hbase --connections 500", _phases("offset", "session", "new master", "claim")),
    "kafka": Load("kafka", _phases("new topic", "broker lost", "controller")),
}


def replay(arguments: str) -> Load:
    return Load(f"replay {arguments}", (RATE, MEDIAN, P99), warms_up=False)


FAILOVERS = ("kill", "term")
SHAPES = ("idle", *LOADS, *FAILOVERS)

CURVES = {"90% reads": "mixed --read-percent 90", "writes": "write"}
"""Each is offered at `FIRST_RATE`, then at twice the rate until the server falls behind."""
FIRST_RATE = 10_000


@dataclass
class Point:
    """One step of a curve."""

    rate: float
    latency_us: dict[str, float]


Curves = dict[str, dict[str, list[Point]]]
"""By workload, then by program."""
