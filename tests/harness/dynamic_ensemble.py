"""Ensembles whose members come and go."""

from collections.abc import Iterable, Sequence

from . import ops
from .client import Client
from .lab import Lab
from .ports import HOST
from .programs import PRODUCT, Kind
from .server import Server, Settings
from .trees import SUPERUSER, SUPERUSER_CONFIG
from .waiting import wait_for


class DynamicEnsemble:
    """Servers by id. `lines` holds the `server.N` values that newcomers start with."""

    def __init__(
        self,
        lab: Lab,
        kinds: Sequence[Kind] = (PRODUCT,) * 3,
        config: Settings | None = None,
        properties: Settings | None = None,
    ) -> None:
        self._lab = lab
        self._config = {"initLimit": 100, "syncLimit": 50, **SUPERUSER_CONFIG, **(config or {})}
        self._properties = properties
        self.servers: dict[int, Server] = {}
        self.lines: dict[int, str] = {}
        for kind in kinds:
            self.add(kind)

    def __getitem__(self, number: int) -> Server:
        return self.servers[number]

    def add(self, kind: Kind = PRODUCT, role: str = "participant") -> int:
        """A server that is not yet started, and that running members know nothing of."""
        number = len(self.servers) + 1
        server = self.servers[number] = self._lab.server(kind, self._config, self._properties)
        (server.data_dir / "myid").write_text(f"{number}\n")
        self.lines[number] = f"{self.new_peer_address()}:{role};{server.address}"
        return number

    def new_peer_address(self, host: str = HOST) -> str:
        return f"{host}:{self._lab.ports.take()}:{self._lab.ports.take()}"

    def spec(self, *numbers: int) -> str:
        """As reconfig takes them."""
        return ",".join(f"server.{number}={self.lines[number]}" for number in numbers)

    def launch(self, number: int) -> Server:
        server = self[number]
        if not server.config_file.exists():
            server.config.update({f"server.{n}": line for n, line in self.lines.items()})
        return server.launch()

    def start(self, *numbers: int) -> None:
        for server in [self.launch(number) for number in numbers]:
            server.wait_until_serving()

    def start_led_by_3(self) -> None:
        """Of two new servers the higher id wins, however slow it is to start."""
        self.start(2, 3)
        self.start(1)
        assert self[3].mode() == "leader"

    def wait_for_modes(self, numbers: Iterable[int], modes: Iterable[str]) -> None:
        """Waits until these servers have those modes, in any order."""
        servers, wanted = [self[number] for number in numbers], sorted(modes)
        wait_for(lambda: sorted(s.mode() or "" for s in servers) == wanted, f"{servers} {wanted}")

    def as_superuser(self, number: int) -> Client:
        client = self[number].connect()
        client.ok(ops.auth(SUPERUSER))
        return client
