"""Runs real applications on three servers, disturbs the leader under load, and checks their data.

Prints each application's longest pause as a row of a Markdown table. Three pauses are those after
the leader was killed, handed over and frozen.
"""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from harness import Kind, Lab
from harness.programs import REPOSITORY, RINGKEEPER

from .catalogue import APPLICATIONS, Application
from .deployment import Deployment

KINDS = (Kind.RINGKEEPER, Kind.ZOOKEEPER)
FAILED = "FAILED"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/applications", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"any of {', '.join(APPLICATIONS)} (default: all)")
    add("--only", type=Kind, choices=KINDS, help="run on this server alone (default: both)")
    add("--on-leader", action="store_true", help="connect to the server that will be killed")
    add("--dir", type=Path, default=REPOSITORY / "target", help="for the data (default: target/)")
    options = parser.parse_intermixed_args()
    for name in set(options.names) - set(APPLICATIONS):
        parser.error(f"{name!r} is none of {', '.join(APPLICATIONS)}")
    if options.only is not Kind.ZOOKEEPER and not RINGKEEPER.exists():
        parser.error(f"{RINGKEEPER} is missing; run `cargo build --release`, or set RINGKEEPER")
    return options


def cell(application: Application, kind: Kind, options: argparse.Namespace) -> str:
    """A run that fails leaves its logs behind."""
    print(f"{application.title} on {kind}", file=sys.stderr)
    directory = Path(tempfile.mkdtemp(prefix="applications-", dir=options.dir.resolve()))
    try:
        application.install()
        with Lab(directory) as lab, Deployment(lab, kind, options.on_leader) as deployment:
            outcome = application.run(deployment)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return FAILED
    except Exception:
        print(f"{traceback.format_exc()}The logs are in {directory}", file=sys.stderr)
        return FAILED
    shutil.rmtree(directory)
    return f"{outcome.pause:.2f} s" + (f" ({outcome.remark})" if outcome.remark else "")


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options.dir.mkdir(exist_ok=True)
    kinds = [options.only] if options.only else KINDS
    titles = ["Application", "Longest pause (killed / handed over / frozen) in", *map(str, kinds)]
    rows = [titles, ["---"] * len(titles)]
    for name in options.names or APPLICATIONS:
        application = APPLICATIONS[name]
        cells = [cell(application, kind, options) for kind in kinds]
        rows.append([application.title, application.measured, *cells])
    for row in rows:
        print(f"| {' | '.join(row)} |")
    return int(any(FAILED in row for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
