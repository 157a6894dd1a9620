import argparse
import os
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from .conditions import CONDITIONS, SoakResult, soak
from .frozen import freeze_leaders
from .rig import temporary_lab

parser = argparse.ArgumentParser(
    "scripts/soak",
    description="Runs an ensemble of three for each condition, all at once, and fails on any "
    "election or dropped connection. `frozen` runs after them, and only reports.",
)
parser.add_argument("modes", nargs="+", choices=[*CONDITIONS, "frozen"])
parser.add_argument("--seconds", type=int, default=1800, help="for the conditions; default 1800")
parser.add_argument("--freezes", type=int, default=10, help="for frozen; default 10")
parser.add_argument("--logs", type=Path, metavar="DIR", help="keeps the members' logs there")
arguments = parser.parse_args()
if min(arguments.seconds, arguments.freezes) < 1:
    parser.error("--seconds and --freezes must be 1 or more")
if "slow-flush" in arguments.modes and os.geteuid():
    parser.error("slow-flush needs root, for its loop devices")

stop = threading.Event()
for ending in (signal.SIGINT, signal.SIGTERM):
    signal.signal(ending, lambda *_: stop.set())


def run(condition: str) -> SoakResult | None:
    """A failure is shown at once, and leaves the other conditions running."""
    try:
        with temporary_lab(condition, arguments.logs) as lab:
            return soak(lab, condition, arguments.seconds, stop)
    except Exception:
        print(f"{condition} failed: {traceback.format_exc()}", file=sys.stderr)
        return None


def report_conditions(conditions: list[str]) -> bool:
    with ThreadPoolExecutor(len(conditions)) as pool:
        outcomes = list(pool.map(run, conditions))
    print(
        "| Condition | Time, s | Writes | Flood's requests | Longest pause, s | Changes of epoch "
        "| Members sent looking | Dropped connections |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for condition, seen in zip(conditions, outcomes, strict=True):
        if seen:
            print(
                f"| {condition} | {seen.seconds:.0f} | {seen.writes:,} | {seen.flood_requests:,} "
                f"| {seen.longest_pause:.2f} | {seen.epochs} | {seen.elections} | {seen.drops} |"
            )
    return all(seen and seen.is_calm() for seen in outcomes)


def report_freezes() -> None:
    print("| Freeze | Pause in writes through followers, s | Dropped connections, of 2 |")
    print("|--:|--:|--:|")
    with (
        temporary_lab("frozen", arguments.logs) as lab,
        closing(freeze_leaders(lab, arguments.freezes)) as costs,
    ):
        for number, (pause, drops) in enumerate(costs, 1):
            print(f"| {number} | {pause:.3f} | {drops} |", flush=True)
            if stop.is_set():
                break


conditions = [condition for condition in CONDITIONS if condition in arguments.modes]
is_calm = not conditions or report_conditions(conditions)
if "frozen" in arguments.modes and not stop.is_set():
    report_freezes()
sys.exit(0 if is_calm and not stop.is_set() else 1)
