"""Runs Curator's, ZooKeeper's and Kafka's own tests on ringkeeper and on ZooKeeper 3.9.5.

The exit status is 0 only if each chosen suite had a test pass against a server, and no test failed.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.programs import RINGKEEPER, Kind

from .exceptions import matches, read_exceptions
from .jvm import Jvm
from .run import Run, Selection, Verdict
from .suites import SUITES, Suite

KINDS = [Kind.RINGKEEPER, Kind.ZOOKEEPER]


def parse_arguments() -> argparse.Namespace:
    names = [suite.name for suite in SUITES]
    parser = argparse.ArgumentParser("scripts/java-suites", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(names)}; by default all")
    add("--quick", action="store_true", help="a fixed part of each suite, on ringkeeper")
    add("--only", type=Kind, choices=KINDS, help="one of the two servers")
    add("--tests", action="append", metavar="PATTERN", help="such as 'TestLeaderLatch#*'")
    jobs = min(3 * len(os.sched_getaffinity(0)), 12)
    add("--jobs", type=int, default=jobs, help="classes that run at once (default: %(default)s)")
    add("--reruns", type=int, default=2, help="of a failed test, alone (default: %(default)s)")
    add("--logs", type=Path, metavar="DIR", help="keep the logs here, even if no test fails")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"no suite is called {min(unknown)}: choose from {', '.join(names)}")
    if arguments.jobs < 1 or arguments.reruns < 0:
        parser.error("--jobs must be 1 or more, and --reruns 0 or more")
    if arguments.only is not Kind.ZOOKEEPER and not os.access(RINGKEEPER, os.X_OK):
        parser.error(f"{RINGKEEPER} is not a program: build it, or correct RINGKEEPER")
    return arguments


def select(suite: Suite, home: Path, arguments: argparse.Namespace) -> Selection:
    jvm = Jvm(suite, home / suite.name)
    methods = jvm.methods()
    exceptions = read_exceptions(suite.name)
    for pattern in [*suite.quick, *exceptions.left_out, *exceptions.different]:
        if not any(matches(method, [pattern]) for method in methods):
            sys.exit(f"{pattern} matches no test of {suite.name}: correct it or remove it")
    if arguments.quick:
        methods = [method for method in methods if matches(method, suite.quick)]
    if arguments.tests:
        methods = [method for method in methods if matches(method, arguments.tests)]
    return Selection(jvm, methods, exceptions)


def print_counts(runs: Sequence[Run]) -> None:
    print(f"\n| Suite | Server | {' | '.join(verdict.value for verdict in Verdict)} |")
    print(f"|---|---|{'--:|' * len(Verdict)}")
    for suite in runs[0].counts:
        for run in runs:
            cells = " | ".join(str(run.counts[suite][verdict]) for verdict in Verdict)
            print(f"| {suite} | {run.kind} | {cells} |")


def succeeded(run: Run) -> bool:
    return all(
        counts[Verdict.PASSED] + counts[Verdict.PASSED_ALONE] and not counts[Verdict.FAILED]
        for counts in run.counts.values()
    )


def main() -> int:
    arguments = parse_arguments()
    suites = [suite for suite in SUITES if suite.name in arguments.suites] or SUITES
    kinds = [arguments.only] if arguments.only else [Kind.RINGKEEPER] if arguments.quick else KINDS
    with tempfile.TemporaryDirectory(prefix="suites-", ignore_cleanup_errors=True) as scratch:
        home = Path(scratch)
        with ThreadPoolExecutor() as pool:
            selections = list(pool.map(lambda suite: select(suite, home, arguments), suites))
        selections = [selection for selection in selections if selection.methods]
        if not selections:
            sys.exit("No test matches --tests: a pattern must match the whole of Class#method")
        logs = Path(arguments.logs or tempfile.mkdtemp(prefix="suite-logs-")).resolve()
        runs = [Run(kind, home / f"on-{kind}", logs / str(kind)) for kind in kinds]
        for run in runs:
            run.all(selections, arguments.jobs, arguments.reruns)
    print_counts(runs)
    if not all(map(succeeded, runs)):
        print(f"\nA test failed, or none passed against a server. The logs are in {logs}")
        return 1
    if not arguments.logs:
        shutil.rmtree(logs)
    return 0


if __name__ == "__main__":
    sys.exit(main())
