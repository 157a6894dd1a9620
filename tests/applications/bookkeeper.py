"""Three bookies with auto-recovery, and a client that keeps opening new ledgers."""

from harness import Client, maven, ops
from harness.ports import HOST
from harness.programs import SOURCES

from .deployment import WAIT_LIMIT, Deployment, Interruption, java, write_settings
from .writer import Writer

# BookKeeper and Pulsar need a newer logger than Debian's.
LOGGER = "org.slf4j:slf4j-simple:2.0.13"
OTHER_LOGGER = "org.apache.logging.log4j:log4j-slf4j2-impl"
OPENED = [
    f"--add-opens=java.base/{package}=ALL-UNNAMED"
    for package in ("java.io", "java.nio", "java.util.zip", "jdk.internal.misc", "sun.net")
]
LOG_APART = {"org.slf4j.simpleLogger.logFile": "log"}
ROOT = "/ledgers"
SESSION_MS = 20_000
SETTINGS = {
    "allowLoopback": "true",
    "advertisedAddress": HOST,
    "listeningInterface": "lo",
    "journalDirectories": "journal",
    "ledgerDirectories": "ledgers",
    "journalPreAllocSizeMB": 1,
    "diskUsageThreshold": 0.999,
    "diskUsageWarnThreshold": 0.999,
    "zkTimeout": SESSION_MS,
    "autoRecoveryDaemonEnabled": "true",
    "openLedgerRereplicationGracePeriod": 1000,
}


class Bookies:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        server = "org.apache.bookkeeper:bookkeeper-server:4.17.3"
        self.jars = maven.jars("bookkeeper", [server, LOGGER], [OTHER_LOGGER])
        self.uri = f"zk+hierarchical://{deployment.connect_string.replace(',', ';')}{ROOT}"
        ports = [deployment.port() for _ in range(3)]
        self.addresses = [f"{HOST}:{port}" for port in ports]
        names = [f"bookie{number}" for number in (1, 2, 3)]
        for name, port in zip(names, ports, strict=True):
            own = {"bookiePort": port, "metadataServiceUri": self.uri}
            write_settings(deployment.home(name) / "bookie.conf", SETTINGS | own)
        shell = self.command("org.apache.bookkeeper.bookie.BookieShell")
        setup = deployment.launch(names[0], *shell, "-conf", "bookie.conf", "initnewcluster")
        assert setup.process.wait(WAIT_LIMIT) == 0, setup.log()
        main = self.command("org.apache.bookkeeper.server.Main")
        self.programs = [deployment.launch(name, *main, "--conf", "bookie.conf") for name in names]
        deployment.wait_for(lambda: len(self.sessions()) == 3, "the bookies", *self.programs)

    def command(self, main: object, properties: dict[str, str] | None = None) -> list[str]:
        launcher, *arguments = java(self.jars, main, properties or {})
        return [launcher, *OPENED, *arguments]

    def sessions(self) -> dict[str, int]:
        """Of the registered bookies."""
        with self.deployment.client() as client:
            names = set(client.ok(ops.get_children(f"{ROOT}/available"))) - {"readonly"}
            return {name: client.ok(ops.exists(f"{ROOT}/available/{name}")).owner for name in names}

    def has_ledgers(self, address: str) -> bool:
        with self.deployment.client() as client:
            ledgers = client.all_ok(map(ops.get_data, _ledger_paths(client)))
        return any(address.encode() in metadata for metadata, _ in ledgers)


def _ledger_paths(client: Client) -> list[str]:
    """The first ten thousand ledgers are in one folder."""
    folder = f"{ROOT}/00/0000"
    return [f"{folder}/{name}" for name in client.ok(ops.get_children(folder))]


def run(deployment: Deployment) -> Interruption:
    deployment.ensemble.start_quorum()
    bookies = Bookies(deployment)
    sessions = bookies.sessions()
    command = bookies.command(SOURCES / "Ledgers.java", LOG_APART)
    writer = Writer(deployment, "entries", command, bookies.uri)
    with writer.load:
        (pauses,) = deployment.disturb_leader(writer.load)
        assert bookies.sessions() == sessions, "a bookie lost its session"
        failures = writer.failures()
        assert not (failures and deployment.keeps_connections), "a ledger failed"
        assert bookies.has_ledgers(bookies.addresses[0])
        bookies.programs[0].kill()
        deployment.wait_for_progress([writer.load], 1)
    writer.stop()
    deployment.wait_for(
        lambda: not bookies.has_ledgers(bookies.addresses[0]), "recovery", *bookies.programs[1:]
    )
    # Each entry had two copies, so the last bookie has them all only if they were recovered.
    bookies.programs[1].kill()
    writer.assert_all_kept(bookies.uri)
    return Interruption(pauses, f"{failures} ledgers failed")
