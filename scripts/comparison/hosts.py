"""A machine that runs servers, this one or another by ssh, and a server on it."""

import glob
import os
import re
import shlex
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from signal import Signals

from harness import Kind
from harness.pki import Pki
from harness.ports import HOST
from harness.programs import RINGKEEPER, classpath, serve_command
from harness.server import Settings, spawn
from harness.waiting import WAIT_LIMIT


@dataclass
class Host:
    address: str
    shell: Sequence[str]
    """Runs there the script that is its next argument."""
    directory: Path
    root: str = ""
    """Put before the path of a program on this machine, it gives that of the copy there."""

    def run(self, script: str, text: str = "") -> str:
        return subprocess.check_output([*self.shell, script], input=text, text=True).strip()

    def copy_programs(self) -> None:
        self.root = str(self.directory / "programs")
        jars = [jar for pattern in classpath().split(os.pathsep) for jar in glob.glob(pattern)]
        files = [path.lstrip("/") for path in (str(RINGKEEPER), *jars)]
        archive = subprocess.check_output(["tar", "-chf", "-", "-C", "/", *files])
        unpack = f"mkdir {shlex.quote(self.root)} && tar -xf - -C {shlex.quote(self.root)}"
        subprocess.run([*self.shell, unpack], input=archive, check=True)

    def describe(self) -> dict[str, str]:
        model = self.run("sed -n 's/^model name.*: //p' /proc/cpuinfo | head -n 1")
        memory_kib = int(self.run("grep MemTotal /proc/meminfo").split()[1])
        file_system = self.run(f"findmnt -no FSTYPE -T {shlex.quote(str(self.directory))}")
        return {
            "cores": f"{self.run('nproc')} of {model or self.run('uname -m')}",
            "memory": f"{memory_kib / 2**20:.1f} GiB",
            "kernel": self.run("uname -r"),
            "disk": file_system.splitlines()[-1],
            "java": self.run("java --version").splitlines()[-1],
        }


@contextmanager
def prepared(name: str | None, ssh: Sequence[str], parent: Path) -> Iterator[Host]:
    """The host of that name, or this one, with a directory that is removed afterwards."""
    host = Host(name, [*ssh, name], parent) if name else Host(HOST, ["sh", "-c"], parent)
    above = shlex.quote(str(parent))
    host.directory = Path(host.run(f'mkdir -p {above} && realpath "$(mktemp -dp {above})"'))
    try:
        if name:
            host.copy_programs()
        yield host
    finally:
        host.run(f"rm -rf {shlex.quote(str(host.directory))}")


class Member:
    """Its output goes to `log`, on this machine."""

    def __init__(self, host: Host, kind: Kind, port: int, java: Sequence[str], log: Path) -> None:
        self.host, self.kind, self.port, self.log = host, kind, port, log
        self.address = f"{host.address}:{port}"
        """For the load. Words always go to `port`."""
        self._home = shlex.quote(str(host.directory / str(port)))
        self._command = shlex.join(serve_command(kind, Path("zoo.cfg"), {}, java, host.root))
        self._process: subprocess.Popen[bytes] | None = None

    def __str__(self) -> str:
        return f"{self.kind} on {self.address}"

    def configure(self, myid: int, config: Settings) -> None:
        own = {"dataDir": "data", "clientPort": self.port, "clientPortAddress": self.host.address}
        text = "".join(f"{key}={value}\n" for key, value in {**own, **config}.items())
        self._write("zoo.cfg", text)
        self._write("data/myid", f"{myid}\n")

    def secure(self, pki: Pki, port: int) -> Settings:
        """Sends the load over mutual TLS, and gives the settings for that."""
        self.address = f"{self.host.address}:{port}"
        self._write("key.pem", pki.server.pem.read_text())
        self._write("trust.pem", pki.ca.certificate.read_text())
        return {
            "secureClientPort": port,
            "secureClientPortAddress": self.host.address,
            "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
            "ssl.keyStore.location": "key.pem",
            "ssl.trustStore.location": "trust.pem",
            "ssl.hostnameVerification": "false",
        }

    def _write(self, name: str, text: str) -> None:
        self.host.run(f"mkdir -p {self._home}/data && cat >{self._home}/{name}", text)

    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def launch(self) -> None:
        script = f"cd {self._home} && echo $$ >pid && exec {self._command}"
        self._process = spawn([*self.host.shell, script], self.log.parent, self.log)

    def end(self, signal: Signals) -> None:
        if self._process and self.running():
            self.host.run(f"kill -{signal.value} $(cat {self._home}/pid) && rm {self._home}/pid")
            self._process.wait(WAIT_LIMIT)

    def srvr(self, wait_limit: float = 2) -> dict[str, str]:
        """Empty unless it is serving."""
        try:
            with socket.create_connection((self.host.address, self.port), wait_limit) as link:
                link.sendall(b"srvr")
                return dict(re.findall(r"(.*?): (.*)", link.makefile().read()))
        except OSError:
            return {}

    def resident_mib(self) -> float:
        line = self.host.run(f"grep VmRSS /proc/$(cat {self._home}/pid)/status")
        return int(line.split()[1]) / 1024
