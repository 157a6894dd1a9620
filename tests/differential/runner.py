"""Runs a program, and writes down what came back in terms that hold for any server."""

import itertools
import time
from collections.abc import Sequence
from typing import cast

from harness import Acl, Client, Event, Reply, Server, Stat, ops
from harness.trees import SUPERUSER, read_tree

from .programs import SESSIONS, Call, Step, StepsAgo


def _with_sorted_identities(acl: list[Acl]) -> list[Acl]:
    """An `auth` entry expands to the connection's identities in no particular order."""
    runs = itertools.groupby(acl, key=lambda entry: (entry.perms, entry.scheme))
    return [entry for _, run in runs for entry in sorted(run)]


class Normaliser:
    """Numbers zxids and session ids as they first appear, and checks times."""

    def __init__(self) -> None:
        self._zxids: dict[int, int] = {}
        self._times: dict[int, int] = {}
        self._started_ms = time.time() * 1000 - 1000
        self.sessions = {0: 0}

    def __call__(self, value: object) -> object:
        match value:
            case Stat():
                return value._replace(
                    czxid=self._zxid(value.czxid),
                    mzxid=self._zxid(value.mzxid),
                    pzxid=self._zxid(value.pzxid),
                    ctime=self._is_time_of(value.czxid, value.ctime),
                    mtime=self._is_time_of(value.mzxid, value.mtime),
                    owner=self.sessions.get(value.owner, value.owner),
                )
            case Reply():
                return Reply(self._zxid(value.zxid), value.err, self(value.value))
            case Event():
                return value._replace(zxid=self._zxid(value.zxid))
            case [Acl(), *_]:
                return _with_sorted_identities(cast(list[Acl], value))
            case list() | tuple():
                return [self(item) for item in value]
        return value

    def _zxid(self, zxid: int) -> int:
        return zxid if zxid <= 0 else self._zxids.setdefault(zxid, len(self._zxids) + 1)

    def _is_time_of(self, zxid: int, time_ms: int) -> bool:
        is_recent = self._started_ms <= time_ms <= time.time() * 1000 + 1000
        return is_recent and self._times.setdefault(zxid, time_ms) == time_ms


class Run:
    """Sessions are spread over `servers`, and each resume moves one to the next."""

    def __init__(self, servers: Sequence[Server], root: str) -> None:
        self._servers = servers
        self._root = root
        self._normalise = Normaliser()
        self._places = list(range(SESSIONS))
        self._clients = [self._open(index) for index in range(SESSIONS)]
        self._clients[0].ok(ops.create(root))
        self._history = [0]
        self._settle(self._clients[0].last_zxid)

    def step(self, step: Step) -> list[object]:
        """What the acting connection received, in order, then the events of each session."""
        name = step.calls[0].name
        if name == "replace_session":
            return self._replace_session(step.session)
        if name == "resume":
            self._resume(step.session)
            step = Step(step.session, [Call("multi")])
        client = self._clients[step.session]
        client.send(*map(self._request, step.calls))
        messages: list[Reply | Event] = []
        for _ in step.calls:
            messages.append(client.next_message())
            while isinstance(messages[-1], Event):
                messages.append(client.next_message())
        return [self._normalise(item) for item in [*messages, *self._settle(client.last_zxid)]]

    def finish(self) -> list[object]:
        """Every znode under the root. Closes the sessions."""
        inspector = self._clients[0]
        inspector.ok(ops.auth(SUPERUSER))
        tree = sorted(read_tree(inspector, self._root).items())
        for client in self._clients:
            client.ok(ops.close_session())
            client.disconnect()
        return [self._normalise(node) for node in tree]

    def _server(self, index: int) -> Server:
        return self._servers[self._places[index] % len(self._servers)]

    def _open(self, index: int) -> Client:
        client = self._server(index).connect()
        self._normalise.sessions[client.session.id] = len(self._normalise.sessions)
        return client

    def _resume(self, index: int) -> None:
        """May use a zxid in an ensemble, so the caller writes before anyone reads."""
        old = self._clients[index]
        old.disconnect()
        self._places[index] += 1
        self._clients[index] = self._server(index).connect(old.session)

    def _replace_session(self, index: int) -> list[object]:
        with self._clients[index] as old:
            reply = old.call(ops.close_session())
        self._clients[index] = self._open(index)
        self._clients[index].ok(ops.sync())
        # A session's ephemerals go in no particular order.
        events = map(sorted, [old.events, *self._settle(self._clients[index].last_zxid)])
        return [self._normalise(item) for item in [reply, *events]]

    def _settle(self, zxid: int) -> list[list[Event]]:
        self._history.append(max(zxid, self._history[-1]))
        for client in self._clients:
            client.send(ops.sync())
        for client in self._clients:
            # ZooKeeper's leader can answer a sync before it applies what a follower has.
            while client.receive().zxid < self._history[-1]:
                client.send(ops.sync())
        events = [client.events for client in self._clients]
        for client in self._clients:
            client.events = []
        return events

    def _request(self, call: Call) -> ops.Request:
        args = [self._argument(argument) for argument in call.args]
        named = {"ttl_ms": args.pop()} if call.name == "create_ttl" else {}
        request: ops.Request = getattr(ops, call.name)(*args, **named)
        return request

    def _argument(self, argument: object) -> object:
        match argument:
            case Call():
                return self._request(argument)
            case StepsAgo(steps):
                return self._history[max(1, len(self._history) - 1 - steps)]
        return argument
