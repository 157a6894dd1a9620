"""Filling a server, loading it and reading what it uses."""

from collections.abc import Callable
from typing import Any

from harness import Client, Server, commands, ops
from harness.records import buffer, i32

# ZooKeeper's sample timing, and each program's own defaults for the rest.
CONFIG = {
    "tickTime": 2000,
    "initLimit": 300,
    "syncLimit": 5,
    "preAllocSize": None,
    "ringkeeper.shards": None,
}
PER_PARENT = 1000
VALUE = bytes(100)


def parent(number: int) -> str:
    return f"/b/d{number:05}"


class Sweep:
    """One request for each child of a parent, encoded once."""

    def __init__(self, request: Callable[[str], ops.Request]) -> None:
        requests = (request(f"{parent(0)}/node-{child:08}") for child in range(PER_PARENT))
        self._frames = b"".join(buffer(i32(1) + i32(r.opcode) + r.body) for r in requests)

    def run(self, client: Client, number: int) -> None:
        client.write(self._frames.replace(parent(0).encode(), parent(number).encode()))
        for _ in range(PER_PARENT):
            assert client.read_frame()[12:16] == i32(0), "a request was refused"


CREATE = Sweep(lambda path: ops.create(path, VALUE))


def fill(server: Server, znodes: int) -> None:
    client = server.connect()
    client.ok(ops.create("/b"))
    for number in range(znodes // PER_PARENT):
        client.ok(ops.create(parent(number)))
        CREATE.run(client, number)


def bench(server: Server, arguments: str) -> Any:
    return commands.report("bench", *arguments.split(), "--servers", server.address)


def resident_bytes(server: Server) -> int:
    return server.proc_number("VmRSS") * 1024
