"""A reverse proxy in front of an admin port."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import web
from .ports import HOST
from .server import Server

PREFIX = "/ops/zk"


class Gateway(ThreadingHTTPServer):
    """Serves `target` under `PREFIX`, and nothing elsewhere."""

    def __init__(self, target: Server) -> None:
        super().__init__((HOST, 0), _Handler)
        self.target = target
        self.url = f"http://{HOST}:{self.server_port}{PREFIX}/"
        self.own_answer: tuple[int, bytes] | None = None
        """While set, the status and body of every answer."""
        self.paths: list[str] = []


class _Handler(BaseHTTPRequestHandler):
    server: Gateway

    def do_GET(self) -> None:
        self.server.paths.append(self.path)
        headers = [("Content-Type", "application/json")]
        if self.server.own_answer:
            status, body = self.server.own_answer
        elif not self.path.startswith(f"{PREFIX}/"):
            status, body = 404, b"{}"
        else:
            reply = web.fetch(self.server.target, self.path.removeprefix(PREFIX))
            status, body, headers = reply.status, reply.body, reply.headers.items()
        # The browser may have left.
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)


@contextmanager
def gateway(target: Server) -> Iterator[Gateway]:
    with Gateway(target) as proxy:
        thread = threading.Thread(target=proxy.serve_forever)
        thread.start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            thread.join()
