"""Measures ringkeeper and ZooKeeper side by side, with equal durability."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from harness import PRODUCT, Kind
from harness.pki import Pki
from harness.ports import Ports
from harness.programs import REPOSITORY

from .contender import Contender, MeasurementError
from .hosts import Host, prepared
from .plots import plot_percentiles, plot_throughput
from .report import Row, rows_of, table
from .shapes import CURVES, FAILOVERS, LOADS, SHAPES, Curves, Sample, replay

# Between them these reach the code of every shape, so that the JVM has compiled it.
WARM_UP_SHAPES = ("mix", "write", "read-many", "fanout", "kafka")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/compare",
        description=__doc__,
        epilog="Example: scripts/compare --servers 3 --rounds 5 write kill",
    )
    add = parser.add_argument
    add("shapes", nargs="*", metavar="SHAPE", help=f"any of {', '.join(SHAPES)} (default: all)")
    add("--servers", type=int, choices=(1, 3), default=1, help="of each program (default: 1)")
    add("--hosts", metavar="A,B,C", help="run a server of each program on each (default: here)")
    add("--ssh", default="ssh", metavar="COMMAND", help="reaches the hosts (default: ssh)")
    add("--rounds", type=int, default=3, help="runs of each shape on each program (default: 3)")
    add("--seconds", type=float, default=4, help="measured in each run (default: 4)")
    add("--warm-up", type=float, default=30, metavar="SECONDS", help="load first (default: 30)")
    add("--jvm", default="-Xmx1000m", metavar="FLAGS", help="(default: --jvm=%(default)s)")
    add("--dir", type=Path, default=REPOSITORY / "target", help="for the data (default: target/)")
    add(
        "--replay",
        metavar="ARGUMENTS",
        help="of `ringkeeper bench replay`; then no shape is default",
    )
    add("--tls", action="store_true", help="clients connect by mutual TLS")
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--report", type=Path, metavar="FOLDER", help="also measure curves, and write a report")
    options = parser.parse_intermixed_args()

    options.hosts = options.hosts.replace(",", " ").split() if options.hosts else []
    options.servers = len(options.hosts) or options.servers
    if options.servers % 2 == 0 or any(host.startswith("-") for host in options.hosts):
        parser.error("--hosts takes an odd number of host names")
    possible = [shape for shape in SHAPES if options.servers > 1 or shape not in FAILOVERS]
    for shape in set(options.shapes) - set(possible):
        hint = "needs --servers 3" if shape in FAILOVERS else f"is none of {', '.join(SHAPES)}"
        parser.error(f"the shape {shape!r} {hint}")
    if not (options.rounds >= 1 and options.seconds >= 0.1 and options.warm_up >= 0):
        parser.error("--rounds must be at least 1, --seconds 0.1 and --warm-up 0")
    chosen = options.shapes or ([] if options.replay else possible)
    options.shapes = [shape for shape in possible if shape in chosen]
    return options


class Comparison:
    def __init__(self, contenders: Sequence[Contender], options: argparse.Namespace) -> None:
        self.options = options
        self.contenders = contenders
        self.rows: list[Row] = []
        self.curves: Curves = {}
        self.warnings: list[str] = []

    def run(self) -> None:
        shapes = self.options.shapes
        if "idle" in shapes:
            self._alternate("idle", lambda contender, _: contender.idle())
        for contender in self.contenders:
            contender.start()
            if (shapes != ["idle"] or self.options.replay) and self.options.warm_up:
                self._warm_up(contender)
        for shape in shapes:
            if shape in LOADS:
                self._alternate(shape, self._load)
        if self.options.replay:
            self._alternate("replay", self._load)
        if self.options.report:
            self._trace_curves()
        # These come last, as a restarted JVM is cold.
        for shape in shapes:
            if shape in FAILOVERS:
                self._alternate(shape, Contender.failover)

    def versions(self) -> list[str]:
        lines = (c.servers[0].srvr().get("Zookeeper version", "unknown") for c in self.contenders)
        return [line.split(",")[0] for line in lines]

    def _load(self, contender: Contender, shape: str) -> Sample:
        load = LOADS.get(shape) or replay(self.options.replay)
        return contender.load(load, self.options.seconds)

    def _trace_curves(self) -> None:
        for name, workload in CURVES.items():
            print(f"the curve of {name}", file=sys.stderr)
            self.curves[name] = {
                str(contender.kind): contender.curve(workload, self.options.seconds)
                for contender in self.contenders
            }

    def _warm_up(self, contender: Contender) -> None:
        print(f"warming up {contender.kind}", file=sys.stderr)
        for shape in WARM_UP_SHAPES:
            contender.load(LOADS[shape], max(self.options.warm_up / len(WARM_UP_SHAPES), 1))

    def _alternate(self, shape: str, measure: Callable[[Contender, str], Sample]) -> None:
        """The programs take turns to go first, so that a drifting machine favours neither."""
        samples: dict[Contender, list[Sample]] = {contender: [] for contender in self.contenders}
        for number in range(1, self.options.rounds + 1):
            for contender in self.contenders if number % 2 else reversed(self.contenders):
                run = f"{shape} on {contender.kind}, round {number}"
                print(run, file=sys.stderr)
                samples[contender].append(measure(contender, shape))
                self.warnings += [f"{run}: {warning}" for warning in contender.warnings]
        self.rows += rows_of(shape, *samples.values())


def method(options: argparse.Namespace) -> str:
    place = "on loopback, sharing the cores with the load generator"
    if options.hosts:
        place = "one to a host, loaded from the machine that wrote this"
    if options.tls:
        place += ", over mutual TLS"
    return (
        f"Servers of each program: {options.servers}, {place}. Both flush every write to the same"
        f" disk before they answer. JVM flags: {options.jvm}. After {options.warm_up:g} s of"
        f" warm-up each, the programs take turns at runs of {options.seconds:g} s. A figure is the"
        f" median of {options.rounds}, with the range in brackets."
    )


def show(comparison: Comparison, host: Host, options: argparse.Namespace) -> None:
    machine, versions, warnings = host.describe(), comparison.versions(), comparison.warnings
    if machine["disk"] in ("tmpfs", "ramfs"):
        warnings.append("the data is in memory, where a flush costs nothing; choose another --dir")
    names = [str(contender.kind) for contender in comparison.contenders]
    facts = [*machine.items(), *zip(names, versions, strict=True)]
    facts += [("warning", warning) for warning in warnings]
    listing = "\n".join(f"- {name}: {value}" for name, value in facts)
    text = "\n\n".join([table(comparison.rows, names), method(options), listing])
    about = {"method": method(options), "machine": machine, "versions": versions}
    results = {"rows": comparison.rows, "curves": comparison.curves, "warnings": warnings}
    data = json.dumps({**about, **results}, indent=2, default=asdict)
    print(data if options.json else text)
    if options.report:
        write_report(options.report, text, data, comparison.curves)


def write_report(folder: Path, text: str, data: str, curves: Curves) -> None:
    plot_throughput(curves, folder / "throughput.svg")
    plot_percentiles(curves, folder / "percentiles.svg")
    (folder / "report.json").write_text(f"{data}\n")
    (folder / "report.md").write_text(
        f"# ringkeeper and ZooKeeper\n\n{text}\n\n## Latency under a paced load\n\n"
        "On 64 connections the offered rate doubles until the servers fall behind. Latency counts"
        " from when each request was due.\n\n"
        "![Latency against throughput](throughput.svg)\n\n![Percentiles](percentiles.svg)\n"
    )


def compare(options: argparse.Namespace) -> None:
    if options.report:
        options.report.mkdir(parents=True, exist_ok=True)
    if "RINGKEEPER" not in os.environ:
        subprocess.check_call(["cargo", "build", "--locked", "--release"], cwd=REPOSITORY)
    java, ssh, ports = ["java", *shlex.split(options.jvm)], shlex.split(options.ssh), Ports()
    with ExitStack() as stack:
        stack.callback(ports.release)
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pki = Pki(logs) if options.tls else None
        names = options.hosts or [None] * options.servers
        hosts = [stack.enter_context(prepared(name, ssh, options.dir)) for name in names]
        contenders = [
            stack.enter_context(Contender(kind, hosts, ports, java, logs, pki))
            for kind in (PRODUCT, Kind.ZOOKEEPER)
        ]
        comparison = Comparison(contenders, options)
        comparison.run()
        show(comparison, hosts[0], options)


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        compare(options)
    except (MeasurementError, OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
