"""The ensemble that an application runs on, and the application's processes."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from harness import Client, Kind, Lab, Server, commands, wait_for, web
from harness.programs import JAVA
from harness.server import Settings, spawn

from .load import Load

T = TypeVar("T")

# Several JVMs may be starting at once on a small machine.
WAIT_LIMIT = 240.0
# A dropped connection takes a moment to reach an application, so loads are watched this long.
WATCH_AFTERWARDS = 5.0
# The start scripts of Flink and Spark open these.
OPENED = ("java.lang", "java.util", "java.util.concurrent.atomic", "sun.nio.ch")
CONFIG = {"tickTime": 2000, "initLimit": 10, "syncLimit": 5, "maxSessionTimeout": None}


@dataclass
class Pauses:
    """The longest pause of a load, in seconds, by what happened to the leader."""

    killed: float
    handed_over: float
    frozen: float

    def __format__(self, spec: str) -> str:
        return " / ".join(format(pause, spec) for pause in astuple(self))


@dataclass
class Interruption:
    pause: Pauses | float
    """In seconds."""
    remark: str = ""


@dataclass
class Program:
    process: subprocess.Popen[bytes]
    output: Path

    def running(self) -> bool:
        return self.process.poll() is None

    def log(self) -> str:
        return self.output.read_text(errors="replace")

    def count(self, words: str) -> int:
        return self.log().count(words)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Deployment:
    """Three servers, of which the last leads. Kills the programs on leaving its `with` block.

    A client picks at random among the servers that it is given, and the pick decides what it
    suffers. So the first server stays down while the application starts: a client that is given
    it and one other settles on the other, and later has somewhere to go.
    """

    def __init__(self, lab: Lab, kind: Kind, on_leader: bool = False) -> None:
        self.lab = lab
        self.ensemble = lab.ensemble([kind] * 3, config=CONFIG)
        spare, follower, leader = self.ensemble.members
        self.via_any = _connect_string(spare, follower, leader)
        self.via_leader = _connect_string(spare, leader)
        self.connect_string = self.via_leader if on_leader else _connect_string(spare, follower)
        self.keeps_connections = kind is Kind.RINGKEEPER and not on_leader
        """Whether the clients of `connect_string` must not notice the leader's death."""
        self.programs: list[Program] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for program in self.programs:
            program.kill()

    def port(self) -> int:
        return self.lab.ports.take()

    def home(self, name: str) -> Path:
        path = self.lab.directory / name
        path.mkdir(exist_ok=True)
        return path

    def launch(self, name: str, *command: object) -> Program:
        output = self.home(name) / "output"
        self.programs.append(Program(spawn([*map(str, command)], output.parent, output), output))
        return self.programs[-1]

    def client(self) -> Client:
        return self.ensemble.leader().connect()

    def wait_for(self, condition: Callable[[], T | None], what: str, *needed: Program) -> T:
        """Gives up at once if one of the `needed` programs exits."""

        def attempt() -> T | None:
            for program in needed:
                assert program.running(), f"{program.output.parent.name} exited before {what}"
            result = condition()
            if not result:
                time.sleep(0.1)  # Asking a JVM more often only slows its start.
            return result

        print(f"  waiting for {what}", file=sys.stderr)
        return wait_for(attempt, what, WAIT_LIMIT)

    def wait_for_progress(self, loads: Sequence[Load], seconds: float) -> None:
        """Waits until each load has succeeded in something that it began `seconds` from now."""
        mark = time.monotonic() + seconds
        for load in loads:
            try:
                wait_for(lambda: load.last_begun > mark, load.name, WAIT_LIMIT)  # noqa: B023
            except AssertionError as error:
                raise AssertionError(f"{error}; the last failure was {load.failure!r}") from None

    def disturb_leader(self, *loads: Load) -> list[Pauses]:
        """Kills, hands over and freezes the leader while the loads run. Ends with all serving.

        The hand-over gives the lead back to the last server, so that the frozen server is
        the one that was killed, and the clients of `connect_string` are on neither.
        """
        killed = self.kill_leader(*loads)
        handed_over = self._watch("handing over from", self._hand_over, loads)
        frozen = self._watch("freezing", self._freeze, loads)
        return list(map(Pauses, killed, handed_over, frozen))

    def kill_leader(self, *loads: Load) -> list[float]:
        """Sends SIGKILL while the loads run, and gives the longest pause of each."""
        return self._watch("killing", Server.kill, loads)

    def _watch(
        self, doing: str, event: Callable[[Server], None], loads: Sequence[Load]
    ) -> list[float]:
        self.ensemble.start()
        self.wait_for_progress(loads, 2)
        leader = self.ensemble.leader()
        print(f"  {doing} {leader}", file=sys.stderr)
        began = time.monotonic()
        event(leader)
        self.wait_for_progress(loads, WATCH_AFTERWARDS)
        return [load.longest_pause(began) for load in loads]

    def _hand_over(self, leader: Server) -> None:
        if leader.kind is Kind.RINGKEEPER:
            last = len(self.ensemble.members)
            arguments = ["status", "--servers", self.via_any, "--hand-over", last]
            commands.run(*arguments, env={"ZOOCFGDIR": leader.home})
        else:
            # ZooKeeper has no hand-over. Its election prefers the highest id.
            leader.stop()
            self.ensemble.leader()
            leader.start()

    def _freeze(self, leader: Server) -> None:
        others = self.ensemble.followers()
        leader.pause()
        self.ensemble.leader(among=others)
        leader.resume()
        wait_for(lambda: leader.mode() == "follower", f"{leader} to follow")


def java(
    jars: Iterable[object], main: object, properties: Settings, heap: str = "256m"
) -> list[str]:
    flags = [f"-D{key}={value}" for key, value in properties.items()]
    flags += [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED]
    return [*JAVA, f"-Xmx{heap}", *flags, "-cp", ":".join(map(str, jars)), str(main)]


def write_settings(path: Path, settings: Mapping[str, object], separator: str = "=") -> Path:
    path.write_text("".join(f"{key}{separator}{value}\n" for key, value in settings.items()))
    return path


def fetch_json(port: int, path: str, body: object = None) -> Any:
    """Posts `body` if there is one. Gives an empty dictionary unless the answer is 200 and JSON."""
    post = ({"Content-Type": "application/json"}, "POST", json.dumps(body).encode())
    try:
        response = web.fetch(port, path) if body is None else web.fetch(port, path, *post)
        return response.json() if response.status == 200 else {}
    except (OSError, json.JSONDecodeError):
        return {}


def _connect_string(*servers: Server) -> str:
    return ",".join(server.address for server in servers)
