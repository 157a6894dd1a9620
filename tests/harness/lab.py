"""Owns everything that a test starts."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

from .ensemble import Ensemble
from .network import Network
from .ports import Ports
from .programs import PRODUCT, Kind
from .server import Server, Settings


class Lab:
    """Makes servers, not yet started, and kills them on leaving its `with` block.

    `config` goes into the zoo.cfg of every server.
    """

    _open: ClassVar[list["Lab"]] = []

    def __init__(self, directory: Path, config: Settings | None = None) -> None:
        self._config = config or {}
        self.directory = directory
        self.ports = Ports()
        self.servers: list[Server] = []
        self._networks: list[Network] = []

    def __enter__(self) -> Self:
        Lab._open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        Lab._open.remove(self)
        for server in self.servers:
            server.close()
        for network in self._networks:
            network.close()
        self.ports.release()

    @staticmethod
    def all_servers() -> list[Server]:
        return [server for lab in Lab._open for server in lab.servers]

    def server(
        self,
        kind: Kind = PRODUCT,
        config: Settings | None = None,
        properties: Settings | None = None,
    ) -> Server:
        home = self.directory / f"server{len(self.servers) + 1}"
        config = {**self._config, **(config or {})}
        self.servers.append(Server(home, self.ports.take(), kind, config, properties or {}))
        return self.servers[-1]

    def ensemble(
        self,
        voters: Sequence[Kind] = (PRODUCT,) * 3,
        observers: Sequence[Kind] = (),
        config: Settings | None = None,
        properties: Settings | None = None,
    ) -> Ensemble:
        def make(kinds: Sequence[Kind]) -> list[Server]:
            return [self.server(kind, config, properties) for kind in kinds]

        return Ensemble(make(voters), make(observers), self.ports)

    def network(self, ensemble: Ensemble, delay: float = 0) -> Network:
        self._networks.append(Network(ensemble, self.ports, delay))
        return self._networks[-1]
