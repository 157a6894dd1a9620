"""Lists and runs a suite's tests, in JVMs that have the shims first on their class path."""

import os
import shutil
import socket
import subprocess
import tempfile
import zipfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from harness import maven
from harness.programs import JAVA
from harness.server import spawn

from .results import Method, Result, read_results
from .suites import COMMON_ARTIFACTS, OTHER_LOGGERS, Suite

SHIMS = Path(__file__).parent / "shims"
TEST_LIMIT_SECONDS = 600

# Some tests dial made-up hosts or take fixed ports, so each JVM has a network of its own, with only
# loopback. Its servers are in its namespace of processes, and so end with it.
ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
]


class Jvm:
    def __init__(self, suite: Suite, home: Path) -> None:
        """Fetches the suite's jars, and compiles its shims into `home`."""
        self.suite = suite
        self._home = home
        artifacts = [*COMMON_ARTIFACTS, *suite.artifacts]
        self._jars = maven.jars(f"suite-{suite.name}", artifacts, OTHER_LOGGERS)
        self._classpath = os.pathsep.join(map(str, [home / "shims", *self._jars]))
        home.mkdir()
        (home / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        sources = [*SHIMS.glob("common/*.java"), *SHIMS.glob(f"{suite.name}/*.java")]
        options = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", self._classpath]
        subprocess.run(["javac", *options, "-d", str(home / "shims"), *sources], check=True)

    def methods(self) -> list[Method]:
        listing = self._home / "methods"
        main = ["ringkeeper.suites.ListTests", str(listing), *self._classes()]
        subprocess.run([*JAVA, "-cp", self._classpath, *main], check=True)
        return [Method(*line.split("#")) for line in listing.read_text().splitlines()]

    def run(self, methods: Sequence[Method], command: Path, log: Path) -> dict[Method, Result]:
        """Runs methods of one class. The file `command` says how to start a server."""
        scratch = Path(tempfile.mkdtemp(dir=self._home))
        output = scratch / "results"
        output.touch()
        properties = {
            "suites.command": command,
            "suites.log": log,
            "java.io.tmpdir": scratch,
            "build.test.dir": scratch,
            "jdk.net.hosts.file": self._home / "hosts",
            "junit.jupiter.execution.timeout.default": TEST_LIMIT_SECONDS,
            "org.slf4j.simpleLogger.defaultLogLevel": "warn",
        }
        first = methods[0]
        java = [
            *JAVA,
            "-Xmx512m",
            *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
            "-enableassertions",
            *(f"-D{key}={value}" for key, value in properties.items()),
            *self.suite.flags,
            *self.suite.class_flags.get(first.short_class_name, ()),
            *("-cp", self._classpath, "ringkeeper.suites.RunTests", str(output), first.class_name),
            *(method.name for method in methods),
        ]
        finished = _wait(spawn([*ISOLATED, *java], scratch, log), output)
        results = read_results(output.read_text(), methods, finished, log)
        shutil.rmtree(scratch, ignore_errors=True)
        return results

    def _classes(self) -> list[str]:
        found = []
        for jar in self._jars:
            if jar.stem.endswith(("-test", "-tests")):
                with zipfile.ZipFile(jar) as archive:
                    found += [Path(name) for name in archive.namelist() if "$" not in name]
        return [
            ".".join(path.with_suffix("").parts)
            for path in found
            if any(fnmatchcase(path.name, f"{pattern}.class") for pattern in self.suite.classes)
        ]


def _wait(process: subprocess.Popen[bytes], output: Path) -> bool:
    """Whether the JVM ran to its end. JUnit only interrupts a test, which the test may ignore."""
    while True:
        size = output.stat().st_size
        try:
            return process.wait(TEST_LIMIT_SECONDS + 60) == 0
        except subprocess.TimeoutExpired:
            if output.stat().st_size == size:
                process.kill()
                process.wait()
                return False
