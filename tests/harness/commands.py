"""Running ringkeeper's commands and scripts as an operator does, in a pipe or on a terminal."""

import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from .programs import RINGKEEPER
from .server import Server
from .waiting import WAIT_LIMIT, wait_for

Done = subprocess.CompletedProcess[str]


def execute(
    *command: object, status: int | None = 0, stdin: str = "", env: Mapping[str, object] = {}
) -> Done:
    """Runs a program to its end, and checks its exit status unless that is given as None."""
    done = subprocess.run(
        list(map(str, command)),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=WAIT_LIMIT,
        env=_environment(env),
    )
    assert status in (None, done.returncode), f"{done.returncode}\n{done.stdout}{done.stderr}"
    return done


def run(
    *arguments: object, status: int | None = 0, stdin: str = "", env: Mapping[str, object] = {}
) -> Done:
    return execute(RINGKEEPER, *arguments, status=status, stdin=stdin, env=env)


def report(*arguments: object, status: int | None = 0) -> Any:
    return json.loads(run(*arguments, "--json", status=status).stdout)


def report_lines(*arguments: object, status: int = 0) -> list[Any]:
    return list(map(json.loads, run(*arguments, "--json", status=status).stdout.splitlines()))


def repair(action: str, server: Server, status: int = 0) -> Done:
    return run("repair", action, "--config", server.config_file, status=status)


def wait_for_trouble(member: Server, words: str) -> str:
    """Waits until `status` says why the member stays out, in a text that has these words."""

    def trouble() -> str | None:
        assert member.running(), f"{member} exited with {member.process.returncode}"
        rows = report("status", "--servers", member.address, status=None)["members"]
        texts = (row["trouble"] or "" for row in rows if row["address"] == member.address)
        return next((text for text in texts if words in text), None)

    return wait_for(trouble, f"{member} to say {words!r}")


def _environment(extra: Mapping[str, object]) -> dict[str, str]:
    return {**os.environ, "TZ": "UTC", **{name: str(value) for name, value in extra.items()}}


class Terminal:
    """A ringkeeper command on a pseudo-terminal."""

    def __init__(self, *arguments: object, env: Mapping[str, object] = {}) -> None:
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 200, 0, 0))
        self.process = subprocess.Popen(
            ["setsid", "--ctty", RINGKEEPER, *map(str, arguments)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=_environment({"TERM": "xterm", **env}),
        )
        os.close(slave)
        self.raw = b""
        self._seen = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def type(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    def local_modes(self) -> int:
        return int(termios.tcgetattr(self._master)[3])

    def expect(self, text: str) -> None:
        """Waits until `text` is shown after what was last expected."""
        try:
            wait_for(lambda: text in self._shown()[self._seen :], repr(text))
        except AssertionError as error:
            error.add_note(self._shown())
            raise
        self._seen = self._shown().index(text, self._seen) + len(text)

    def wait(self) -> int:
        wait_for(lambda: (self._shown(), self.process.poll())[1] is not None, "the command to end")
        self._shown()
        return self.process.returncode

    def _shown(self) -> str:
        # Reading fails once the command has ended.
        with suppress(OSError):
            while select.select([self._master], [], [], 0)[0]:
                self.raw += os.read(self._master, 1 << 16)
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", self.raw.decode(errors="replace"))
