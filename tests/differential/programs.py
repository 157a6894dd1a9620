"""Writes a program from a seed, without looking at any server."""

import random
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from harness.records import ADMIN, ALL, CREATE, DELETE, OPEN, READ, WRITE, Acl, digest_id

T = TypeVar("T")

SESSIONS = 4
USERS = ["ann:secret", "bob:hunter2"]


class Api(Enum):
    CORE = auto()
    """What a 3.4 client can send, and create2."""
    FULL = auto()
    QUOTAS = auto()
    """The full API, one request at a time: ZooKeeper charges a pipeline by a race."""


class Call(NamedTuple):
    """A function of `harness.ops`, or one of the runner's own steps."""

    name: str
    args: tuple[object, ...] = ()

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.args))})"


class StepsAgo(NamedTuple):
    """Stands for the zxid that the server had reached then."""

    steps: int


class Step(NamedTuple):
    session: int
    calls: list[Call]


def call(name: str, *args: object) -> Call:
    return Call(name, args)


class ProgramGenerator:
    """Few names, so that requests keep meeting one another's znodes and watches."""

    def __init__(self, seed: int, root: str, api: Api) -> None:
        self._random = random.Random(seed)
        self._root = root
        self._api = api

    def program(self, length: int) -> list[Step]:
        opening = [call("create", f"{self._root}/{name}") for name in "ab"]
        if self._api is Api.QUOTAS:
            opening += self._quota()
        steps = [Step(0, [one]) for one in opening]
        return steps + [Step(self._random.randrange(SESSIONS), self._step()) for _ in range(length)]

    def _pick(self, *weighted: tuple[float, T]) -> T:
        weights, values = zip(*weighted, strict=True)
        chosen: T = self._random.choices(values, weights)[0]
        return chosen

    def _any(self, *values: T) -> T:
        return self._random.choice(values)

    def _step(self) -> list[Call]:
        make: Callable[[], list[Call]] = self._pick(
            (70, lambda: [self._request()]),
            (0 if self._api is Api.QUOTAS else 20, self._pipeline),
            (8 if self._api is Api.QUOTAS else 0, self._quota_usage),
            (0 if self._api is Api.CORE else 4, self._watch_scenario),
            (4, lambda: [call("auth", self._any(*USERS))]),
            (2, lambda: [call("resume")]),
            (2, lambda: [call("replace_session")]),
        )
        return make()

    def _pipeline(self) -> list[Call]:
        calls = [self._request()]
        # ZooKeeper may check a write after a setACL against the old ACL; we differ on purpose.
        while calls[-1].name != "set_acl" and self._random.random() < 0.85:
            calls.append(self._request())
        return calls

    def _request(self) -> Call:
        newer = 0 if self._api is Api.CORE else 1
        make: Callable[[], Call] = self._pick(
            (40, self._write),
            (30, self._read),
            (6, self._multi),
            (6, self._dependent_multi),
            (5, lambda: call("set_acl", self._path(), self._acl(), self._version())),
            (3, self._set_watches),
            (2, lambda: self._any(call("ping"), call("sync", self._node()))),
            (8 * newer, self._watch_request),
            (8 * newer, self._newer_read),
        )
        return make()

    def _write(self) -> Call:
        make: Callable[[], Call] = self._pick(
            (5, self._create),
            (3, lambda: call("delete", self._path(), self._version())),
            (4, lambda: call("set_data", self._path(), self._data(), self._version())),
        )
        return make()

    def _create(self) -> Call:
        node = (self._path(), self._data(), self._pick((4, OPEN), (1, self._acl())))
        flags = self._pick((14, 0), (4, 1), (2, 2), (2, 3))
        if self._api is Api.CORE or self._random.random() < 0.7:
            return call(self._any("create", "create2"), *node, flags)
        flags = self._pick((1, flags), (1, self._any(4, 5, 6)))
        # A negative TTL with flags other than 5 and 6 crashes ZooKeeper.
        odd_ttl_ms = self._any(-1 if flags in (5, 6) else 0, 0, 2**40 - 1, 2**40)
        ttl_ms = self._pick((6, 3_600_000), (1, odd_ttl_ms))
        return self._pick(
            (1, call(self._any("create", "create2"), *node, flags)),
            (3, call("create_container", *node, self._pick((5, 4), (1, flags)))),
            (3, call("create_ttl", *node, self._pick((4, 5), (1, 6), (1, flags)), ttl_ms)),
        )

    def _part(self) -> Call:
        """A write that decodes inside a multi. ZooKeeper spends a zxid on one that does not."""
        while True:
            write = self._write()
            if write.name == "create_ttl" or write.args[3:] not in ((5,), (6,)):
                return write

    def _multi(self) -> Call:
        def part() -> Call:
            return self._pick((4, self._part()), (1, call("check", self._path(), self._version())))

        return call("multi", *(part() for _ in range(self._any(0, 1, 1, 2, 2, 2, 3, 5))))

    def _dependent_multi(self) -> Call:
        """A multi whose parts build on one another, and so is likely to succeed."""
        parent = self._any(self._root, f"{self._root}/a", f"{self._root}/b")
        node = f"{parent}/s{self._random.randrange(1000)}"
        child = f"{node}/{self._any('a', 'b')}"
        parts = [
            call(self._any("create", "create2"), node, self._data()),
            call("set_data", parent, self._data()),
            call("create2", child, self._data(), OPEN, self._any(0, 1)),
            call("set_data", node, self._data(), 0),
            call("check", node, 1),
            self._pick((3, call("check", parent)), (1, self._part())),
            call("delete", child),
            call("delete", node, 1),
        ]
        return call("multi", *parts[: self._any(2, 3, 5, 7, 8, 8, 8)])

    def _watch_scenario(self) -> list[Call]:
        """Watches of several kinds on one path, and requests that tell them apart."""
        node = self._node()
        setting = [call(name, node, True) for name in ("exists", "get_children")]
        setting += [call("add_watch", node, mode) for mode in (0, 1)]
        asking = [
            call(self._any("check_watches", "remove_watches"), node, self._random.randint(1, 5))
            for _ in range(3)
        ]
        return self._random.sample(setting, 2) + asking

    def _read(self) -> Call:
        name = self._any("exists", "get_data", "get_children", "get_children2", "get_acl")
        watch = () if name == "get_acl" else (self._random.random() < 0.7,)
        return call(name, self._path(), *watch)

    def _newer_read(self) -> Call:
        parts = [
            call(self._any("get_data", "get_children"), self._path(), self._any(False, True))
            for _ in range(self._random.randrange(4))
        ]
        return self._any(
            call("multi_read", *parts),
            call("get_ephemerals", self._any("/", "", None, self._node())),
            call("count_descendants", self._path()),
            call("who_am_i"),
        )

    def _watch_request(self) -> Call:
        return self._pick(
            (2, call("add_watch", self._node(), self._any(0, 1))),
            (2, call("check_watches", self._node(), self._random.randint(1, 5))),
            (2, call("remove_watches", self._node(), self._random.randint(1, 5))),
        )

    def _set_watches(self) -> Call:
        name, lists = "set_watches", 3
        if self._api is not Api.CORE and self._any(False, True):
            name, lists = "set_watches2", 5
        paths = ([self._node() for _ in range(self._any(0, 1, 2))] for _ in range(lists))
        return call(name, StepsAgo(self._random.randrange(30)), *paths)

    def _quota(self) -> list[Call]:
        count, size = self._random.randint(2, 6), self._random.randint(10, 300)
        hard = f"count=-1,bytes=-1=;byteHardLimit={size};countHardLimit={count}"
        calls = [call("create", f"/zookeeper/quota{self._root}")]
        for name, limits in (("a", hard), ("b", f"count={count},bytes={size}")):
            quota = f"/zookeeper/quota{self._root}/{name}"
            calls += [
                call("create", quota),
                call("create", f"{quota}/zookeeper_limits", limits.encode()),
                call("create", f"{quota}/zookeeper_stats", b"count=0,bytes=0"),
            ]
        return calls

    def _quota_usage(self) -> list[Call]:
        quota = f"/zookeeper/quota{self._root}/{self._any('a', 'b')}"
        return [call("get_data", f"{quota}/zookeeper_stats")]

    def _node(self) -> str:
        depth = self._pick((1, 0), (8, 1), (8, 2), (2, 3))
        names = [self._pick((5, "a"), (4, "b"), (1, "é")) for _ in range(depth)]
        return "/".join([self._root, *names])

    def _path(self) -> str:
        node = self._node()
        if node == self._root:
            node += "/c"
        odd = ["/", "//a", "/.", "/..", "/./a", "\0", "\x01", "\x7f", "\ufff0", "😀", ".", " "]
        return self._pick((30, node), (2, node + self._any(*odd)), (0.2, "relative"))

    def _data(self) -> bytes | None:
        return self._pick((1, None), (1, b""), (6, self._random.randbytes(self._any(1, 7, 40))))

    def _version(self) -> int:
        return self._pick((12, -1), (3, 0), (2, 1), (1, 2), (0.5, -2))

    def _acl(self) -> list[Acl]:
        def entry() -> Acl:
            some = self._any(0, READ, WRITE, ADMIN, ALL ^ READ, ALL ^ CREATE, ALL ^ DELETE)
            scheme, name = self._pick(
                (6, ("world", "anyone")),
                (3, ("digest", digest_id(self._any(*USERS)))),
                (2, ("auth", "")),
                (2, ("ip", self._any("127.0.0.1", "127.0.0.0/8", "127.1.0.0/16", "::1"))),
                (0.5, self._any(("world", "me"), ("digest", "x"), ("ip", "1.2"), ("super", ""))),
            )
            return Acl(self._any(ALL, some), scheme, name)

        return [entry() for _ in range(self._pick((0.3, 0), (4, 1), (4, 2), (2, 3)))]
