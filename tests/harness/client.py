"""A client with no retries, no pings and no threads."""

import select
import socket
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from . import ops
from .ops import Request
from .ports import HOST
from .records import Err, EventType, Reader, boolean, buffer, i32, i64
from .waiting import WAIT_LIMIT


class Closed(ConnectionError):
    """The server closed the connection."""


class Expired(Exception):
    """The server answered that the session does not exist."""


class Refused(Exception):
    """A request that should have succeeded got an error."""


class Session(NamedTuple):
    id: int
    password: bytes
    timeout_ms: int


class Reply(NamedTuple):
    zxid: int
    err: Err
    value: Any


class Event(NamedTuple):
    zxid: int
    type: EventType
    path: str


class Client:
    """One connection. Call `handshake` first, or use `Server.connect`."""

    def __init__(self, to: int | socket.socket, wait_limit: float = WAIT_LIMIT) -> None:
        """`to` is a port, or a socket that is connected already."""
        self.socket = (
            socket.create_connection((HOST, to), wait_limit) if isinstance(to, int) else to
        )
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.wait_limit = wait_limit
        self.session = Session(0, bytes(16), 0)
        self.read_only: bool | None = None
        self.last_zxid = 0
        self.events: list[Event] = []
        """Those that `receive` passed on its way to a reply."""
        self._xid = 0
        self._awaited: deque[tuple[int, Request]] = deque()
        self._input = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        """Drops the socket and leaves the session alive."""
        self.socket.close()

    def wait_up_to(self, wait_limit: float) -> None:
        self.wait_limit = wait_limit
        self.socket.settimeout(wait_limit)

    def handshake(
        self,
        session: Session | None = None,
        timeout_ms: int = 120_000,
        last_zxid: int = 0,
        read_only: bool | None = False,
    ) -> Self:
        """Opens or resumes a session. A `read_only` of None leaves the flag out."""
        self.send_handshake(session, timeout_ms, last_zxid, read_only)
        return self.receive_handshake()

    def send_handshake(
        self,
        session: Session | None = None,
        timeout_ms: int = 120_000,
        last_zxid: int = 0,
        read_only: bool | None = False,
    ) -> None:
        session = session or self.session
        body = i32(0) + i64(last_zxid) + i32(timeout_ms) + i64(session.id)
        flag = b"" if read_only is None else boolean(read_only)
        self.write(buffer(body + buffer(session.password) + flag))

    def receive_handshake(self) -> Self:
        reader = Reader(self.read_frame())
        assert reader.i32() == 0, "an unknown protocol version"
        granted_ms, session_id, password = reader.i32(), reader.i64(), reader.buffer()
        self.read_only = reader.boolean() if reader.remaining() else None
        self.session = Session(session_id, password or b"", granted_ms)
        if granted_ms <= 0:
            raise Expired(self.session)
        return self

    def send(self, *requests: Request) -> None:
        """Sends requests in one piece, without waiting for their replies."""
        frames = []
        for request in requests:
            self._xid += 1
            xid = request.xid or self._xid
            self._awaited.append((xid, request))
            frames.append(buffer(i32(xid) + i32(request.opcode) + request.body))
        self.write(b"".join(frames))

    def next_message(self) -> Reply | Event:
        """Replies must come in request order, so wait for an auth before sending more."""
        reader = Reader(self.read_frame())
        xid, zxid, err = reader.i32(), reader.i64(), Err(reader.i32())
        message: Reply | Event
        if xid == -1:
            kind, state = EventType(reader.i32()), reader.i32()
            assert (err, state) == (Err.OK, 3), "a malformed event"
            message = Event(zxid, kind, reader.string())
        else:
            awaited, request = self._awaited.popleft()
            assert xid == awaited, f"the reply to {xid} came in place of {awaited}"
            self.last_zxid = max(self.last_zxid, zxid)
            message = Reply(zxid, err, None if err else request.decode(reader))
        assert err or not reader.remaining(), f"surplus bytes after {message}"
        return message

    def receive(self) -> Reply:
        while isinstance(message := self.next_message(), Event):
            self.events.append(message)
        return message

    def call(self, request: Request) -> Reply:
        self.send(request)
        return self.receive()

    def ok(self, request: Request) -> Any:
        """The value of a request that must succeed."""
        return self.all_ok([request])[0]

    def pipeline(self, requests: Iterable[Request]) -> list[Reply]:
        batch = list(requests)
        self.send(*batch)
        return [self.receive() for _ in batch]

    def all_ok(self, requests: Iterable[Request]) -> list[Any]:
        batch = list(requests)
        replies = self.pipeline(batch)
        for request, reply in zip(batch, replies, strict=True):
            if reply.err:
                raise Refused(reply.err, request)
        return [reply.value for reply in replies]

    def next_event(self) -> Event:
        message = self.events.pop(0) if self.events else self.next_message()
        assert isinstance(message, Event), f"{message} came in place of an event"
        return message

    def take_events(self) -> list[Event]:
        """The events of every change committed so far that have not been taken."""
        self.ok(ops.sync())
        events, self.events = self.events, []
        return events

    def write(self, data: bytes) -> None:
        """Keeps reading meanwhile, as a server stops reading from a client that does not."""
        rest = memoryview(data)
        poll = select.poll()
        poll.register(self.socket, select.POLLIN | select.POLLOUT)
        while rest:
            ready = poll.poll(self.wait_limit * 1000)
            if not ready:
                raise TimeoutError("the server takes no more bytes")
            if not ready[0][1] & select.POLLOUT:
                self._fill()
                continue
            try:
                rest = rest[self.socket.send(rest) :]
            except ConnectionError as error:
                raise Closed from error

    def read_frame(self) -> bytes:
        while len(self._input) < 4:
            self._fill()
        end = 4 + int.from_bytes(self._input[:4])
        while len(self._input) < end:
            self._fill()
        frame = bytes(self._input[4:end])
        del self._input[:end]
        return frame

    def read_to_end(self) -> bytes:
        """Waits for the server to close, and gives the bytes not yet read."""
        try:
            while True:
                self._fill()
        except Closed:
            return bytes(self._input)

    def _fill(self) -> None:
        try:
            data = self.socket.recv(1 << 16)
        except ConnectionError as error:
            raise Closed from error
        if not data:
            raise Closed
        self._input += data
