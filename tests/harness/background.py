"""Commands that keep running, and the S3 server that a backup writes to."""

import json
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from .lab import Lab
from .ports import HOST
from .programs import CACHE, RINGKEEPER
from .server import spawn
from .waiting import WAIT_LIMIT, wait_for

RCLONE = CACHE / "rclone/bin/rclone"


class Background:
    """A ringkeeper command, which is killed on leaving its `with` block."""

    def __init__(self, lab: Lab, *arguments: object, env: Mapping[str, object] = {}) -> None:
        self._output = lab.directory / f"command{len(list(lab.directory.glob('command*')))}.out"
        variables = [f"{name}={value}" for name, value in env.items()]
        command = ["env", *variables, str(RINGKEEPER), *map(str, arguments)]
        self.process = spawn(command, lab.directory, self._output)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        print(self.output()[-6000:])

    def output(self) -> str:
        return self._output.read_text()

    def objects(self) -> list[Any]:
        """The whole lines of JSON so far."""
        return [json.loads(line) for line in self.output().split("\n")[:-1] if line[:1] == "{"]

    def expect(self, text: str, times: int = 1) -> Self:
        def has_said_it() -> bool:
            has_ended = self.process.poll() is not None
            found = self.output().count(text) >= times
            assert found or not has_ended, f"it ended without saying {text!r}"
            return found

        wait_for(has_said_it, repr(text))
        return self

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(WAIT_LIMIT)


class S3Server:
    """rclone, which checks signatures. The bucket `backups` is the folder `bucket`."""

    def __init__(self, lab: Lab, flags: Sequence[object] = (), scheme: str = "http") -> None:
        self._home = lab.directory / "s3"
        self._flags = flags
        self._port = lab.ports.take()
        self._process: subprocess.Popen[bytes] | None = None
        self.bucket: Path = self._home / "data/backups"
        self.bucket.mkdir(parents=True)
        self.env = {
            "AWS_ENDPOINT_URL_S3": f"{scheme}://{HOST}:{self._port}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": "of-the-bucket",
            "AWS_SESSION_TOKEN": "",
        }

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> Self:
        command = [RCLONE, "serve", "s3", "data", "--addr", f"{HOST}:{self._port}", *self._flags]
        command += ["--auth-key", "tester,of-the-bucket", "--config", "", "--cache-dir", "cache"]
        self._process = spawn(list(map(str, command)), self._home, self._home / "rclone.out")

        def listens() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((HOST, self._port)) == 0

        wait_for(listens, "rclone to listen")
        return self

    def kill(self) -> None:
        assert self._process
        self._process.kill()
        self._process.wait()
