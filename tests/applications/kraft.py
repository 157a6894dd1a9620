"""Kafka's own migration from the ensemble to KRaft, under load, by the steps of its manual."""

from confluent_kafka import KafkaException

from harness.ports import HOST
from harness.server import Settings

from .deployment import WAIT_LIMIT, Deployment, Interruption, Program, java, write_settings
from .kafka import BROKERS, LAST_VERSION, SETTINGS, TOPIC, Cluster, require_sasl
from .load import Load

CONTROLLER_ID = 100
STARTED = "Kafka startTimeMs"
COPYING = "to DUAL_WRITE state"
FAULT = "Conditional update on KRaft Migration ZNode failed"
MIGRATING = {"zookeeper.metadata.migration.enable": "true"}
KRAFT_AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"


class Migration:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.deployment = cluster.deployment
        address = f"{HOST}:{self.deployment.port()}"
        self.quorum_settings = {
            "controller.quorum.voters": f"{CONTROLLER_ID}@{address}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": (
                "CONTROLLER:SASL_PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT"
            ),
            "sasl.mechanism.controller.protocol": "PLAIN",
        }
        self.controller_settings = {
            **SETTINGS,
            **self.quorum_settings,
            "process.roles": "controller",
            "node.id": CONTROLLER_ID,
            "listeners": f"CONTROLLER://{address}",
            "authorizer.class.name": KRAFT_AUTHORIZER,
        }
        self._format_controller()
        self.copying_settings = {
            **self.controller_settings,
            **MIGRATING,
            "zookeeper.connect": cluster.connect_string,
        }
        self.controller = cluster.launch("controller", self.copying_settings)
        self.earlier_faults = 0

    def copy_metadata(self) -> None:
        """From here on, the controller writes each change to its own log and to the ensemble."""
        for number in BROKERS:
            settings = self.cluster.broker_settings(number)
            self._restart_broker(number, {**settings, **self.quorum_settings, **MIGRATING})
        self.deployment.wait_for(
            lambda: self.controller.count(COPYING), "the copy", self.controller
        )
        assert self.cluster.read("/controller")["brokerid"] == CONTROLLER_ID
        self.cluster.renew_admin()

    def is_copying(self, changes: Load) -> bool:
        """Waits until a new change reaches the ensemble, or the controller fails to write one.

        If a connection drops before the reply to a write, the controller repeats the write with
        an old version of /migration. That write and all later ones are refused.
        """

        def has_failed() -> bool:
            return self.controller.count(FAULT) > self.earlier_faults

        self.deployment.wait_for_progress([changes], 0)
        last = changes.acknowledged[-1]
        self.deployment.wait_for(
            lambda: has_failed() or self.cluster.last_change_in_ensemble() >= last, "a new copy"
        )
        return not has_failed()

    def restart_controller(self) -> None:
        copies = self.controller.count(COPYING)
        self.controller = self._restart(self.controller, self.copying_settings)
        self.deployment.wait_for(lambda: self.controller.count(COPYING) > copies, "the copy")
        self.earlier_faults = self.controller.count(FAULT)

    def move_brokers(self) -> None:
        for number in BROKERS:
            settings = self.cluster.broker_settings(number) | self.quorum_settings
            del settings["zookeeper.connect"]
            own = {"process.roles": "broker", "authorizer.class.name": KRAFT_AUTHORIZER}
            self._restart_broker(number, {**settings, **own})

    def finalize(self) -> None:
        self.controller = self._restart(self.controller, self.controller_settings)

    def _format_controller(self) -> None:
        home = self.deployment.home("controller")
        settings = write_settings(home / "server.properties", self.controller_settings)
        # An id may begin with a hyphen, and would then be taken for an option.
        cluster_id = f"--cluster-id={self.cluster.read('/cluster/id')['id']}"
        tool = java(self.cluster.jars, "kafka.tools.StorageTool", {})
        formatter = self.deployment.launch(home.name, *tool, "format", "-c", settings, cluster_id)
        assert formatter.process.wait(WAIT_LIMIT) == 0, formatter.log()

    def _restart_broker(self, number: int, settings: Settings) -> None:
        self.cluster.brokers[number] = self._restart(self.cluster.brokers[number], settings)
        self.cluster.renew_admin()
        self.deployment.wait_for(self._all_in_sync, "all replicas to be in sync")

    def _restart(self, old: Program, settings: Settings) -> Program:
        name = old.output.parent.name
        old.process.terminate()
        old.process.wait(WAIT_LIMIT)
        starts = old.count(STARTED)
        new = self.cluster.launch(name, settings)
        self.deployment.wait_for(lambda: new.count(STARTED) > starts, f"{name} to restart", new)
        return new

    def _all_in_sync(self) -> bool:
        try:
            topic = self.cluster.admin.list_topics(timeout=5).topics.get(TOPIC)
        except KafkaException:
            return False
        sizes = {len(part.isrs) for part in topic.partitions.values()} if topic else set()
        return sizes == {len(BROKERS)}


def run(deployment: Deployment) -> Interruption:
    require_sasl(deployment)
    deployment.ensemble.start_quorum()
    cluster = Cluster(deployment, deployment.connect_string, LAST_VERSION)
    with cluster.loaded() as loads:
        _, changes = loads
        migration = Migration(cluster)
        migration.copy_metadata()
        _, pauses = deployment.disturb_leader(*loads)
        went_on = migration.is_copying(changes)
        assert went_on or not deployment.keeps_connections, "the controller stopped copying"
        if not went_on:
            migration.restart_controller()
        migration.move_brokers()
        assert migration.is_copying(changes), "the controller stopped copying"
        migration.finalize()
        for member in deployment.ensemble.members:
            member.kill()
        deployment.wait_for_progress(loads, 1)
    return Interruption(pauses, "copying went on" if went_on else "copying stopped")
