"""A server's HTTP ports."""

import json
import ssl
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection, HTTPSConnection
from typing import Any

from .ensemble import Ensemble
from .lab import Lab
from .ports import HOST
from .programs import PRODUCT
from .records import digest_id
from .server import Server
from .waiting import WAIT_LIMIT

SUPER_PASSWORD = "super:of-the-web"
SUPER = {"Authorization": f"digest {SUPER_PASSWORD}"}


@dataclass
class Response:
    status: int
    headers: Message
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


def enable(lab: Lab, server: Server) -> Server:
    """Gives a server that has not started an admin port of its own, and a super user."""
    server.config |= {
        "admin.enableServer": "true",
        "admin.serverAddress": HOST,
        "admin.serverPort": lab.ports.take(),
    }
    server.config.setdefault("DigestAuthenticationProvider.superDigest", digest_id(SUPER_PASSWORD))
    return server


def start_led_by_3(lab: Lab, ensemble: Ensemble) -> Ensemble:
    """Starts three voters and any observers, each ringkeeper with an admin port."""
    for member in ensemble.members:
        if member.kind is PRODUCT:
            enable(lab, member)
    ensemble.start_quorum()
    return ensemble.start()


def port(server: Server) -> int:
    return int(str(server.config["admin.serverPort"]))


def fetch(
    target: Server | int,
    path: str,
    headers: dict[str, str] | None = None,
    method: str = "GET",
    body: bytes | None = None,
    tls: ssl.SSLContext | None = None,
) -> Response:
    number = target if isinstance(target, int) else port(target)
    connection = HTTPConnection(HOST, number, timeout=WAIT_LIMIT)
    if tls:
        connection = HTTPSConnection(HOST, number, timeout=WAIT_LIMIT, context=tls)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())
    finally:
        connection.close()


def command(server: Server, name: str, method: str = "GET") -> Any:
    """Runs a command as the super user."""
    return fetch(server, f"/commands/{name}", SUPER, method).json()
