"""One zoo.cfg and its directories, on which any of the programs can run."""

import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from . import old_releases
from .client import Client, Session
from .ports import HOST
from .programs import JAVA, RINGKEEPER, Kind, serve_command
from .waiting import WAIT_LIMIT, wait_for

Settings = Mapping[str, object]

# The kernel kills a server when the thread that started it ends, so that a killed test run
# leaves none behind. This thread lasts as long as the run.
_launcher = ThreadPoolExecutor(1)


def spawn(command: Sequence[str], directory: Path, log: Path) -> subprocess.Popen[bytes]:
    """Starts a process that cannot outlive this one, with its output added to `log`."""
    with log.open("ab") as output:
        return _launcher.submit(
            lambda: subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        ).result()


def entering(pid: int, namespace: str) -> list[str]:
    """A wrapper that joins a namespace of a process that `unshare -Ur` started."""
    return ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", namespace]


class Server:
    """`config` holds zoo.cfg, where None leaves a key out, and `properties` the -D flags.

    Changes to either, or to `wrapper` or `binary`, take effect at the next start.
    """

    def __init__(
        self, home: Path, port: int, kind: Kind, config: Settings, properties: Settings
    ) -> None:
        self.home = home
        self.port = port
        self.kind = kind
        self.address = f"{HOST}:{port}"
        self.data_dir = home / "data"
        self.log_dir = home / "txlog"
        self.config_file = home / "zoo.cfg"
        self.config = {
            "dataDir": self.data_dir,
            "dataLogDir": self.log_dir,
            "clientPort": port,
            "clientPortAddress": HOST,
            "tickTime": 200,
            "maxSessionTimeout": 120_000,
            "maxClientCnxns": 0,
            "preAllocSize": 1024,
            "4lw.commands.whitelist": "*",
            "admin.enableServer": "false",
            "ringkeeper.shards": 3,
            **config,
        }
        self.properties = dict(properties)
        self.wrapper: list[str] = []
        """A command that ends by executing the server, such as `prlimit`."""
        self.binary = RINGKEEPER
        """The build of ringkeeper."""
        self.java = list(JAVA)
        """The command and JVM flags for ZooKeeper."""
        self._process: subprocess.Popen[bytes] | None = None
        self._written_config = ""
        self._output = home / "server.out"
        self._output_start = 0
        self._clients: list[Client] = []
        self.data_dir.mkdir(parents=True)
        self.log_dir.mkdir()
        self._output.touch()

    def __repr__(self) -> str:
        return f"{self.home.name} ({self.kind} on {self.address})"

    @property
    def process(self) -> subprocess.Popen[bytes]:
        assert self._process, f"{self} was never started"
        return self._process

    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def launch(self, kind: Kind | None = None) -> Self:
        """Starts the process, as another program if `kind` is given, and does not wait."""
        assert not self.running(), f"{self} is already running"
        self.kind = kind or self.kind
        self._write_config()
        self._output_start = self._output.stat().st_size
        jars = old_releases.jars(self.kind)
        command = serve_command(
            self.kind, self.config_file, self.properties, self.java, binary=self.binary, jars=jars
        )
        self._process = spawn([*self.wrapper, *command], self.home, self._output)
        return self

    def start(self, kind: Kind | None = None) -> Self:
        return self.launch(kind).wait_until_serving()

    def wait_until_serving(self) -> Self:
        def serving() -> str | None:
            assert self.running(), f"{self} exited with {self.process.returncode}"
            return self.mode()

        wait_for(serving, f"{self} to serve")
        return self

    def wait_for_exit(self) -> int:
        return self.process.wait(WAIT_LIMIT)

    def stop(self) -> int:
        """Sends SIGTERM and gives the exit status."""
        self.process.terminate()
        self.resume()
        return self.wait_for_exit()

    def kill(self) -> None:
        self.process.kill()
        self.wait_for_exit()

    def pause(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        wait_for(
            lambda: all("State:\tT" in status for status in self.thread_files("status")),
            f"{self} to pause",
        )

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def restart(self, kind: Kind | None = None) -> Self:
        """With a `kind`, swaps the program on the same zoo.cfg and directories."""
        self.stop()
        return self.start(kind)

    def close(self) -> None:
        while self._clients:
            self._clients.pop().disconnect()
        if self.running():
            self.kill()

    def dial(self, wait_limit: float = WAIT_LIMIT) -> Client:
        """A connection on which nothing has been sent."""
        client = Client(self.port, wait_limit)
        self._clients.append(client)
        return client

    def connect(
        self, session: Session | None = None, timeout_ms: int = 120_000, last_zxid: int = 0
    ) -> Client:
        wait_limit = self.handshake_wait_limit()
        retries = round(WAIT_LIMIT / wait_limit) - 1
        while True:
            client = self.dial(wait_limit)
            try:
                client.handshake(session, timeout_ms, last_zxid)
            except TimeoutError:
                if not retries:
                    raise
                retries -= 1
                client.disconnect()
            else:
                client.wait_up_to(WAIT_LIMIT)
                return client

    def handshake_wait_limit(self) -> float:
        """How long to wait for a connect reply before dialling again, as real clients do.

        A ZooKeeper member that accepts a connection just as its role ends may neither answer
        nor close it: `closeAll` misses one that its selector thread has yet to list.
        ringkeeper gets one try.
        """
        is_member = (self.data_dir / "myid").exists()
        return 10 if is_member and self.kind is not Kind.RINGKEEPER else WAIT_LIMIT

    def proc_number(self, name: str, file: str = "status") -> int:
        """A field of the process's file in /proc. Memory is in KiB."""
        text = Path(f"/proc/{self.process.pid}/{file}").read_text()
        return int(re.findall(rf"{name}:\s*(\d+)", text)[0])

    def thread_files(self, file: str, thread_name: str = "") -> list[str]:
        """That file of each thread whose name begins so. A thread may end meanwhile."""
        texts = []
        for thread in Path(f"/proc/{self.process.pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                if (thread / "comm").read_text().startswith(thread_name):
                    texts.append((thread / file).read_text())
        return texts

    def cpu_ns(self, thread_name: str = "") -> int:
        return sum(int(times.split()[0]) for times in self.thread_files("schedstat", thread_name))

    def word(self, word: str, wait_limit: float = WAIT_LIMIT) -> str:
        with Client(self.port, wait_limit) as client:
            client.write(word.encode())
            return client.read_to_end().decode()

    def srvr(self, wait_limit: float = 2) -> dict[str, str]:
        """Empty unless the server is serving."""
        try:
            return _fields(self.word("srvr", wait_limit), ": ")
        except OSError:
            return {}

    def mntr(self) -> dict[str, str]:
        return _fields(self.word("mntr"), "\t")

    def mode(self) -> str | None:
        return self.srvr().get("Mode")

    def log(self) -> str:
        """All that every run has printed."""
        return self._output.read_text(errors="replace")

    def last_log(self) -> str:
        """What the latest run has printed."""
        return self._output.read_bytes()[self._output_start :].decode(errors="replace")

    def wait_for_log(self, text: str) -> None:
        """A running server writes its log from another thread, so a line can trail a reply."""
        wait_for(lambda: text in self.last_log(), f"{self} to log {text!r}")

    def snapshots(self) -> list[Path]:
        return _by_zxid(self.data_dir, "snapshot")

    def txn_logs(self) -> list[Path]:
        return _by_zxid(self.log_dir, "log")

    def _write_config(self) -> None:
        text = "".join(f"{k}={v}\n" for k, v in self.config.items() if v is not None)
        # With reconfig enabled the server rewrites the file, and that must survive a restart.
        if text != self._written_config:
            self.config_file.write_text(text)
            self._written_config = text


def file_zxid(path: Path) -> int:
    """The zxid in the name of a log or snapshot."""
    return int(path.name.split(".")[1], 16)


def _by_zxid(directory: Path, prefix: str) -> list[Path]:
    return sorted(directory.glob(f"version-2/{prefix}.*"), key=file_zxid)


def _fields(text: str, separator: str) -> dict[str, str]:
    return dict(line.split(separator, 1) for line in text.splitlines() if separator in line)
