"""go-zookeeper, a Node client and the Java clients of 3.4 to 3.8, all at once.

Each program of tests/programs/failover takes the same steps under a root of its own. It logs in by
digest, creates the ephemeral `alive` and the private `guarded`, and sets one watch of each kind.
It then repeats a multi, which creates a child of `writes` and sets `guarded`, until a watch tells
it of `stop`. Last, it sends a multi and a read that must be refused, and closes its session.
"""

import os
import re
import subprocess
from contextlib import ExitStack
from dataclasses import astuple

from harness import Acl, Client, Err, EventType, maven, ops
from harness.ports import HOST
from harness.programs import CACHE, LOGGING_JARS, SOURCES
from harness.records import ALL, digest_id

from .deployment import WAIT_LIMIT, Deployment, Interruption, Pauses, java
from .load import Load, assert_all_kept, rising

PROGRAMS = SOURCES / "failover"
HOME = CACHE / "clients"
JAVA_VERSIONS = ("3.4.6", "3.4.14", "3.5.10", "3.6.4", "3.7.2", "3.8.4")
CREDENTIAL = "ann:secret"


class Subject:
    """One client's program, and the znodes under its root."""

    def __init__(self, deployment: Deployment, name: str, command: list[str]) -> None:
        self.name = name
        self.root = f"/{name}"
        with deployment.client() as client:
            for child in ("", "/data", "/parent", "/writes"):
                client.ok(ops.create(self.root + child))
            foreign = [Acl(ALL, "digest", digest_id("bob:secret"))]
            client.ok(ops.create(f"{self.root}/foreign", acl=foreign))
        self.program = deployment.launch(name, *command, deployment.connect_string, self.root)
        deployment.wait_for(lambda: self._lines("ready"), name, self.program)
        with deployment.client() as client:
            self.session = client.ok(ops.exists(f"{self.root}/alive")).owner
        self.load = Load(f"multis of {name}", rising(self._multis_done))

    def connections_made(self) -> int:
        return len(self._lines("connected"))

    def finish(self, client: Client) -> None:
        owner = client.ok(ops.exists(f"{self.root}/alive")).owner
        assert owner == self.session, f"{self.name} lost its session"
        for _ in range(2):  # A watch fires only once.
            client.ok(ops.set_data(f"{self.root}/data", b"new"))
            client.ok(ops.create(f"{self.root}/parent/child"))
            client.ok(ops.delete(f"{self.root}/parent/child"))
        client.ok(ops.create(f"{self.root}/stop"))
        assert self.program.process.wait(WAIT_LIMIT) == 0, f"{self.name} failed"
        assert self._lines("event|refused") == [
            f"event {EventType.CHANGED:d} {self.root}/data",
            f"event {EventType.CHILDREN:d} {self.root}/parent",
            f"event {EventType.CREATED:d} {self.root}/stop",
            f"refused multi {Err.BAD_VERSION:d}",
            f"refused read {Err.NO_AUTH:d}",
        ], f"{self.name} saw {self._lines('event|refused')}"

    def check_znodes(self, client: Client) -> None:
        left = set(client.ok(ops.get_children(self.root)))
        assert "data" in left, f"a part of {self.name}'s refused multi took effect"
        assert "alive" not in left, f"{self.name}'s session outlived its close"
        assert client.call(ops.get_data(f"{self.root}/guarded")).err == Err.NO_AUTH
        client.ok(ops.auth(CREDENTIAL))
        acl, stat = client.ok(ops.get_acl(f"{self.root}/guarded"))
        assert list(acl) == [Acl(ALL, "digest", digest_id(CREDENTIAL))], acl
        stored = [*map(int, client.ok(ops.get_children(f"{self.root}/writes")))]
        acknowledged = [int(line.split()[1]) for line in self._lines("wrote")]
        assert_all_kept(self.load.name, acknowledged, stored)
        assert stat.version == len(stored), f"a multi of {self.name} took effect in part"

    def _multis_done(self) -> int:
        return self.program.count("wrote ")

    def _lines(self, first_word: str) -> list[str]:
        return re.findall(rf"^(?:{first_word})\b.*", self.program.log(), re.MULTILINE)


def _commands(deployment: Deployment) -> dict[str, list[str]]:
    built = deployment.home("built")
    folders = {"GOMODCACHE": str(HOME / "go-modules"), "GOCACHE": str(HOME / "go-build")}
    build = ["go", "build", "-modcacherw", "-buildvcs=false", "-o", str(built / "failover")]
    subprocess.run(build, cwd=PROGRAMS, env=os.environ | folders, check=True)
    modules = f"NODE_PATH={HOME / 'node_modules'}"
    commands = {
        "go": [str(built / "failover")],
        "node": ["env", modules, "node", str(PROGRAMS / "failover.js")],
    }
    # On Java 14 and later, client 3.4.14 takes an address's whole printed form for a host name.
    (built / "hosts").write_text(f"{HOST} localhost {HOST}/<unresolved>\n")
    flags = {"jdk.net.hosts.file": built / "hosts", "org.slf4j.simpleLogger.logFile": "log"}
    for version in JAVA_VERSIONS:
        artifact = f"org.apache.zookeeper:zookeeper:{version}"
        jars = maven.jars(f"client-{version}", [artifact], ["org.slf4j:*", "ch.qos.logback:*"])
        if version == JAVA_VERSIONS[0]:
            compiler = ["javac", "-cp", ":".join(map(str, jars)), "-d", str(built)]
            subprocess.run([*compiler, str(PROGRAMS / "Failover.java")], check=True)
        commands[f"java-{version}"] = java([*LOGGING_JARS, *jars, built], "Failover", flags, "32m")
    return commands


def run(deployment: Deployment) -> Interruption:
    commands = _commands(deployment)
    deployment.ensemble.start_quorum()
    subjects = [Subject(deployment, name, command) for name, command in commands.items()]
    with ExitStack() as stack:
        loads = [stack.enter_context(subject.load) for subject in subjects]
        pauses = deployment.disturb_leader(*loads)
        moved = sum(subject.connections_made() > 1 for subject in subjects)
        assert not (moved and deployment.keeps_connections), "a client was disconnected"
        # Now each must take its session, identity and watches to another server.
        for member in deployment.ensemble.members:
            member.kill()
            deployment.wait_for_progress(loads, 1)
            member.start()
    for subject in subjects:
        assert subject.connections_made() > 1, f"{subject.name} never moved"
        with deployment.client() as client:
            subject.finish(client)
            subject.check_znodes(client)
    longest = Pauses(*map(max, zip(*map(astuple, pauses), strict=True)))
    return Interruption(longest, f"{moved} of {len(subjects)} reconnected")
