"""A Pulsar broker on three bookies, which begins a new ledger after every few messages."""

from harness import maven, ops
from harness.ports import HOST
from harness.programs import SOURCES

from .bookkeeper import LOG_APART, LOGGER, OPENED, OTHER_LOGGER, SESSION_MS, Bookies
from .deployment import WAIT_LIMIT, Deployment, Interruption, java, write_settings
from .writer import Writer

CLUSTER = "test"
# These would ask Google's metadata service about the host, and could export measurements.
TELEMETRY = [
    "io.opentelemetry.contrib:*",
    "com.google.cloud.opentelemetry:*",
    "io.grpc:grpc-gcp-csm-observability",
    "io.opentelemetry:opentelemetry-exporter-otlp",
]
SETTINGS = {
    "clusterName": CLUSTER,
    "bindAddress": HOST,
    "advertisedAddress": HOST,
    "metadataStoreSessionTimeoutMillis": SESSION_MS,
    "managedLedgerMaxEntriesPerLedger": 5,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "brokerDeduplicationEnabled": "true",
    "loadBalancerOverrideBrokerNicSpeedGbps": 1,
}


def _command(main: object, properties: dict[str, str] | None = None) -> list[str]:
    broker = "org.apache.pulsar:pulsar-broker:4.0.7"
    jars = maven.jars("pulsar", [broker, LOGGER], [OTHER_LOGGER, *TELEMETRY])
    launcher, *arguments = java(jars, main, {"otel.sdk.disabled": "true", **(properties or {})})
    return [launcher, *OPENED, *arguments]


class Broker:
    def __init__(self, deployment: Deployment, name: str) -> None:
        self.deployment = deployment
        self.name = name
        self.port = deployment.port()
        self.web_port = deployment.port()
        self.url = f"pulsar://{HOST}:{self.port}"
        self.store = f"zk:{deployment.connect_string}"

    def create_cluster(self) -> None:
        setup = self.deployment.launch(
            "setup",
            *_command("org.apache.pulsar.PulsarClusterMetadataSetup"),
            f"--cluster={CLUSTER}",
            f"--metadata-store={self.store}",
            f"--configuration-metadata-store={self.store}",
            f"--web-service-url=http://{HOST}:{self.web_port}",
            f"--broker-service-url={self.url}",
        )
        assert setup.process.wait(WAIT_LIMIT) == 0, setup.log()

    def start(self) -> None:
        own = {
            "metadataStoreUrl": self.store,
            "brokerServicePort": self.port,
            "webServicePort": self.web_port,
        }
        settings = write_settings(self.deployment.home(self.name) / "broker.conf", SETTINGS | own)
        command = _command("org.apache.pulsar.PulsarBrokerStarter")
        self.program = self.deployment.launch(self.name, *command, "--broker-conf", settings)
        self.deployment.wait_for(
            lambda: self.program.count("PulsarService started"), self.name, self.program
        )

    def session(self) -> int | None:
        with self.deployment.client() as client:
            reply = client.call(ops.exists(f"/loadbalance/brokers/{HOST}:{self.web_port}"))
        return None if reply.err else int(reply.value.owner)


def run(deployment: Deployment) -> Interruption:
    deployment.ensemble.start_quorum()
    Bookies(deployment)
    first = Broker(deployment, "broker1")
    first.create_cluster()
    first.start()
    session = first.session()
    assert session, "the broker is not registered"
    command = _command(SOURCES / "PulsarMessages.java", LOG_APART)
    writer = Writer(deployment, "messages", command, first.url)
    with writer.load:
        (pauses,) = deployment.disturb_leader(writer.load)
    assert first.session() == session, "the broker lost its session"
    writer.stop()
    failures = writer.failures()
    assert not (failures and deployment.keeps_connections), "a message was refused"

    # A new broker knows only what the ensemble and the bookies have kept.
    first.program.kill()
    second = Broker(deployment, "broker2")
    second.start()
    deployment.wait_for(lambda: first.session() is None, "the old session to expire")
    writer.assert_all_kept(second.url)
    return Interruption(pauses, f"{failures} messages refused")
