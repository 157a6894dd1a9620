"""Each case works through a follower, and yields the name of each phase as it ends."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from harness import Client, EventType, Server, ops, wait_for
from harness.ops import Request

Phases = Iterator[str]


class Case(NamedTuple):
    run: Callable[[Server, Client, int], Phases]
    size: int
    unit: str
    properties: tuple[tuple[str, int], ...] = ()


def groups(items: Iterable[Request], size: int) -> Iterator[list[Request]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def in_multis(client: Client, writes: Iterable[Request]) -> None:
    """Python could not send a million requests one by one in good time."""
    for multis in groups((ops.multi(*parts) for parts in groups(writes, 1000)), 4):
        assert all(results[0][0] != -1 for results in client.all_ok(multis)), "a multi failed"


def paths(count: int) -> list[str]:
    return [f"/big/node-{number:07}" for number in range(count)]


def children(_: Server, client: Client, size: int) -> Phases:
    in_multis(client, map(ops.create, paths(size)))
    yield "create"
    assert len(client.ok(ops.get_children("/big"))) == size
    yield "list"
    assert client.ok(ops.count_descendants("/big")) == size
    yield "count"
    in_multis(client, map(ops.delete, paths(size)))
    assert client.ok(ops.get_children("/big")) == []
    yield "delete"


def ephemerals(server: Server, client: Client, size: int) -> Phases:
    owner = server.dial(client.wait_limit).handshake()
    in_multis(owner, (ops.create(path, flags=ops.EPHEMERAL) for path in paths(size)))
    assert client.ok(ops.exists("/big")).children == size
    client.ok(ops.exists(paths(1)[0], watch=True))
    yield "create"
    owner.ok(ops.close_session())
    assert client.next_event().type == EventType.DELETED
    assert client.ok(ops.get_children("/big")) == []
    yield "close"


def watches(server: Server, client: Client, size: int) -> Phases:
    watcher, watched = server.dial(client.wait_limit).handshake(), paths(size)
    of_others = int(server.mntr()["zk_watch_count"])
    for start in range(0, size, 6000):
        watcher.ok(ops.set_watches(0, exist=watched[start : start + 6000]))
    assert server.mntr()["zk_watch_count"] == str(of_others + size)
    yield "set"
    client.all_ok(map(ops.create, watched[:100]))
    assert [event.path for event in watcher.take_events()] == watched[:100]
    yield "fire 100"
    watcher.disconnect()
    wait_for(lambda: server.mntr()["zk_watch_count"] == str(of_others), "the watches to go")
    yield "drop"


def depth(server: Server, client: Client, size: int) -> Phases:
    """The paths alone come to the square of the depth, so only the middle phase is linear."""

    def level(number: int) -> str:
        return "/big" + "/d" * number

    for creates in groups((ops.create(level(n)) for n in range(1, size + 1)), 100):
        client.all_ok(creates)
    yield "create"
    watcher = server.dial(client.wait_limit).handshake()
    watcher.ok(ops.add_watch("/big", 1))
    client.all_ok([ops.set_data(level(size), b"x")] * 100)
    assert len(watcher.take_events()) == 100
    watcher.ok(ops.close_session())
    yield "set the leaf 100 times"
    assert client.ok(ops.count_descendants("/big")) == size
    yield "count"
    for deletes in groups((ops.delete(level(n)) for n in range(size, 0, -1)), 100):
        client.all_ok(deletes)
    yield "delete"


def multi(_: Server, client: Client, size: int) -> Phases:
    creates = list(map(ops.create, paths(size)))
    failed = client.ok(ops.multi(*creates[:-1], ops.check("/absent")))
    assert [opcode for opcode, _ in failed] == [-1] * size
    yield "fail at the end"
    assert [path for _, path in client.ok(ops.multi(*creates))] == paths(size)
    yield "succeed"


def multi_read(_: Server, client: Client, size: int) -> Phases:
    value = b"v" * 100
    in_multis(client, (ops.create(path, value) for path in paths(size)))
    yield "create"
    results = client.ok(ops.multi_read(*map(ops.get_data, paths(size))))
    assert [data for _, (data, _) in results] == [value] * size
    yield "read"


def values(_: Server, client: Client, size: int) -> Phases:
    value = b"v" * size
    client.all_ok(ops.create(path, value) for path in paths(10))
    yield "create 10"
    assert all(client.ok(ops.get_data(path))[0] == value for path in paths(10))
    yield "read 10"


CASES = {
    "children": Case(children, 1_000_000, "children of one parent"),
    "ephemerals": Case(ephemerals, 1_000_000, "ephemerals of one session"),
    "watches": Case(watches, 1_000_000, "watches of one connection"),
    "depth": Case(depth, 10_000, "levels in a path"),
    "multi": Case(multi, 10_000, "parts in a multi"),
    "multi-read": Case(multi_read, 30_000, "parts in a multiRead"),
    "values": Case(values, 10 << 20, "bytes in a value", (("jute.maxbuffer", 11 << 20),)),
}
