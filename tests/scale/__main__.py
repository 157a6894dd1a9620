import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import PRODUCT, Kind, Lab
from harness.programs import REPOSITORY

from . import counts, threads, trees

CASES: dict[str, Callable[[Lab], Iterator[str]]] = {
    "tree": lambda lab: trees.tree(lab, options.znodes, PRODUCT),
    "zookeeper-tree": lambda lab: trees.tree(lab, options.znodes, Kind.ZOOKEEPER),
    "catch-up": lambda lab: trees.catch_up(lab, options.znodes),
    "churn": lambda lab: trees.churn(lab, options.znodes, options.minutes),
    "idle": threads.idle,
    "sequencer": threads.sequencer,
    "instructions": counts.instructions,
    "sharing": counts.sharing,
}

parser = argparse.ArgumentParser(
    "scripts/scale",
    description="Measures the release build at scale. `instructions` and `sharing` need valgrind.",
    epilog="Example: scripts/scale tree catch-up --znodes 10000000",
)
parser.add_argument("cases", nargs="+", choices=CASES)
parser.add_argument("--znodes", type=int, default=1_000_000, help="(default: %(default)s)")
parser.add_argument("--minutes", type=int, default=30, help="of churn (default: %(default)s)")
options: argparse.Namespace = parser.parse_args()
if not 1000 <= options.znodes <= 100_000_000:
    parser.error("--znodes must be from 1,000 to 100,000,000")

for name in options.cases:
    with tempfile.TemporaryDirectory(dir=REPOSITORY / "target") as home, Lab(Path(home)) as lab:
        for line in CASES[name](lab):
            print(f"{name}: {line}", flush=True)
