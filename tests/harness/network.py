"""Proxies between the members of an ensemble, to delay or break what one sends another."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing, suppress
from functools import partial
from itertools import permutations

from .ensemble import Ensemble
from .ports import HOST, Ports
from .records import string
from .server import Server

Pair = tuple[Server, Server]


class Network:
    """Gives each member a zoo.cfg that names proxies for its peers. Make it before they start.

    All that they carry takes `delay` seconds each way.
    """

    def __init__(self, ensemble: Ensemble, ports: Ports, delay: float = 0) -> None:
        self._delay = delay
        self._members = ensemble.members
        self._flowing = {pair: asyncio.Event() for pair in permutations(self._members, 2)}
        self._sockets: dict[Pair, set[asyncio.StreamWriter]] = defaultdict(set)
        self._election_proxies = {pair: ports.take() for pair in self._flowing}
        self._listeners: list[asyncio.Server] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        for pair, election in self._election_proxies.items():
            index, quorum = self._members.index(pair[1]), ports.take()
            pair[0].config[f"server.{index + 1}"] = ensemble.line(index, quorum, election)
            self._listen(quorum, pair, ensemble.quorum_ports[index])
            self._listen(election, pair, ensemble.election_ports[index])
        self.heal()

    def cut(self, senders: Iterable[Server], receivers: Iterable[Server]) -> None:
        """Holds back all that goes this way, closes included, until `heal`."""
        for pair in _pairs(senders, receivers):
            self._do(self._flowing[pair].clear)

    def separate(self, some: Iterable[Server], others: Iterable[Server] | None = None) -> None:
        """Cuts both ways; by default between `some` and all the rest."""
        some = list(some)
        others = list(others or (member for member in self._members if member not in some))
        self.cut(some, others)
        self.cut(others, some)

    def reset(self, some: Iterable[Server], others: Iterable[Server] | None = None) -> None:
        """Closes the connections between them at both ends, and loses what was held back."""

        def abort(one: Server, other: Server) -> None:
            for socket in self._sockets[one, other] | self._sockets[other, one]:
                socket.transport.abort()

        for pair in _pairs(some, others or self._members):
            self._do(partial(abort, *pair))

    def heal(self, some: Iterable[Server] | None = None) -> None:
        """Ends the cuts to and from `some`, or all of them."""
        for pair in _pairs(some or self._members, self._members):
            self._do(self._flowing[pair].set)
            self._do(self._flowing[pair[1], pair[0]].set)

    def close(self) -> None:
        async def end() -> None:
            for listener in self._listeners:
                listener.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(end(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _do(self, action: Callable[[], None]) -> None:
        async def do() -> None:
            action()

        asyncio.run_coroutine_threadsafe(do(), self._loop).result()

    def _listen(self, port: int, pair: Pair, target: int) -> None:
        serve = partial(self._serve, pair, target, port == self._election_proxies[pair])
        starting = asyncio.start_server(serve, HOST, port)
        self._listeners.append(asyncio.run_coroutine_threadsafe(starting, self._loop).result())

    async def _serve(
        self,
        pair: Pair,
        target: int,
        is_election: bool,
        caller_in: asyncio.StreamReader,
        caller_out: asyncio.StreamWriter,
    ) -> None:
        back, sockets = (pair[1], pair[0]), {caller_out}
        self._sockets[pair] |= sockets
        with suppress(OSError, EOFError, asyncio.CancelledError):
            await self._flowing[pair].wait()
            # A learner tries again if it is refused, but our accepting has hidden that from it.
            callee_in, callee_out = await _connect(target, attempts=1 if is_election else 25)
            sockets.add(callee_out)
            self._sockets[pair] |= sockets
            if is_election:
                # ZooKeeper calls back at the address in the greeting, which would go around us.
                head = await caller_in.readexactly(20)
                await caller_in.readexactly(int.from_bytes(head[16:]))
                callee_out.write(head[:16] + string(f"{HOST}:{self._election_proxies[back]}"))
            await asyncio.gather(
                self._carry(pair, caller_in, callee_out), self._carry(back, callee_in, caller_out)
            )
        self._sockets[pair] -= sockets
        for socket in sockets:
            socket.close()

    async def _carry(
        self, pair: Pair, source: asyncio.StreamReader, sink: asyncio.StreamWriter
    ) -> None:
        pieces = _delayed(source, self._delay) if self._delay else _pieces(source)
        with suppress(OSError):
            async with aclosing(pieces):
                async for data in pieces:
                    await self._flowing[pair].wait()
                    if sink.is_closing():
                        break
                    sink.write(data)
                    await sink.drain()
        await self._flowing[pair].wait()
        sink.close()


async def _pieces(source: asyncio.StreamReader) -> AsyncGenerator[bytes, None]:
    while data := await source.read(1 << 16):
        yield data


async def _delayed(source: asyncio.StreamReader, delay: float) -> AsyncGenerator[bytes, None]:
    """Reads ahead, so that the delays of pieces overlap as they do on a long wire."""
    now = asyncio.get_running_loop().time
    on_the_wire: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(1000)

    async def read_ahead() -> None:
        with suppress(OSError):
            async for data in _pieces(source):
                await on_the_wire.put((now() + delay, data))
        await on_the_wire.put((now() + delay, b""))

    reading = asyncio.create_task(read_ahead())
    try:
        while True:
            due, data = await on_the_wire.get()
            await asyncio.sleep(due - now())
            if not data:
                return
            yield data
    finally:
        reading.cancel()


async def _connect(port: int, attempts: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for _ in range(attempts - 1):
        with suppress(ConnectionRefusedError):
            return await asyncio.open_connection(HOST, port)
        await asyncio.sleep(0.04)
    return await asyncio.open_connection(HOST, port)


def _pairs(some: Iterable[Server], others: Iterable[Server]) -> list[Pair]:
    others = list(others)
    return [(one, other) for one in some for other in others if one is not other]
