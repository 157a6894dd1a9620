"""Three Kafka brokers that log in by DIGEST-MD5, guard their znodes and keep ACLs of their own."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition, admin

from harness import Acl, Err, Kind, maven, ops
from harness.ports import HOST
from harness.programs import LOGGING_JARS
from harness.records import ALL, READ
from harness.sasl import JAAS_FLAG, give_jaas, jaas_section
from harness.server import Settings

from .deployment import WAIT_LIMIT, Deployment, Interruption, Program, java, write_settings
from .load import Load

# The last release that uses ZooKeeper.
LAST_VERSION = "3.9.1"
CHROOT = "/kafka"
TOPIC = "records"
PARTITIONS = 6
BROKERS = (1, 2, 3)
USERS = ("admin", "writer", "stranger")
PASSWORD = "secret"
BASE_RETENTION_MS = 10**9

SETTINGS: dict[str, object] = {
    "zookeeper.set.acl": "true",
    "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
    "super.users": "User:admin",
    "security.inter.broker.protocol": "SASL_PLAINTEXT",
    "sasl.enabled.mechanisms": "PLAIN",
    "sasl.mechanism.inter.broker.protocol": "PLAIN",
    "min.insync.replicas": 2,
    "auto.create.topics.enable": "false",
    "log.cleaner.enable": "false",
    "log.dirs": "data",
    "zookeeper.connection.timeout.ms": 120_000,
}
JAAS = jaas_section("Client", {"username": "kafka", "password": PASSWORD}) + jaas_section(
    "KafkaServer",
    {"username": "admin", "password": PASSWORD, **{f"user_{user}": PASSWORD for user in USERS}},
    "org.apache.kafka.common.security.plain.PlainLoginModule",
)


class Cluster:
    def __init__(self, deployment: Deployment, connect_string: str, version: str) -> None:
        self.deployment = deployment
        self.connect_string = connect_string + CHROOT
        own_jars = maven.jars(f"kafka-{version}", [f"org.apache.kafka:kafka_2.13:{version}"])
        self.jars = [*LOGGING_JARS, *own_jars]
        self.ports = {number: deployment.port() for number in BROKERS}
        self.brokers = {n: self.launch(f"broker{n}", self.broker_settings(n)) for n in BROKERS}
        for number, broker in self.brokers.items():
            deployment.wait_for(lambda: "] started" in broker.log(), f"broker {number}", broker)  # noqa: B023
        self.renew_admin()
        self._create_topic()
        self.registrations = self._registrations()
        assert set(self.registrations) == set(BROKERS)

    @contextmanager
    def loaded(self) -> Iterator[tuple[Load, Load]]:
        """Gives the loads of records and of changes to the topic, and checks both afterwards."""
        producer = Producer({**self._settings("writer"), "enable.idempotence": True})
        with (
            Load("records", lambda number: _produce(producer, number) is None) as records,
            Load("topic changes", self._change_topic) as changes,
        ):
            yield records, changes
        records.assert_all_kept(self._consume())
        self.deployment.wait_for(
            lambda: self._last_change() >= changes.acknowledged[-1], "the last change"
        )
        refusal = _produce(Producer(self._settings("stranger")), -1)
        assert refusal and refusal.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED, refusal

    def check_znodes(self, changes: Load) -> None:
        alive = {n: self.registrations[n] for n, broker in self.brokers.items() if broker.running()}
        assert self._registrations() == alive, "a broker lost its session"
        assert self.last_change_in_ensemble() >= changes.acknowledged[-1], "a change is lost"
        with self.deployment.client() as anyone:
            acl, _ = anyone.ok(ops.get_acl(f"{CHROOT}/brokers/topics/{TOPIC}"))
            assert set(acl) == {Acl(ALL, "sasl", "kafka"), Acl(READ, "world", "anyone")}, acl
            assert anyone.call(ops.delete(f"{CHROOT}/controller")).err == Err.NO_AUTH
            assert anyone.call(ops.get_children(f"{CHROOT}/config/users")).err == Err.NO_AUTH

    def last_change_in_ensemble(self) -> int:
        config = self.read(f"/config/topics/{TOPIC}")["config"]
        return int(config["retention.ms"]) - BASE_RETENTION_MS

    def fail_controller_over(self) -> None:
        """Takes a session timeout, which the other brokers' sessions thus outlive."""
        old, epoch = self.read("/controller")["brokerid"], self.read("/controller_epoch")
        self.brokers[old].kill()
        with self.deployment.client() as client:

            def is_out_of_sync(partition: int) -> bool:
                path = f"{CHROOT}/brokers/topics/{TOPIC}/partitions/{partition}/state"
                state = json.loads(client.ok(ops.get_data(path))[0])
                return old not in state["isr"] and state["controller_epoch"] > epoch

            self.deployment.wait_for(
                lambda: all(map(is_out_of_sync, range(PARTITIONS))), "a new controller's work"
            )
        assert self.read("/controller")["brokerid"] != old
        self.renew_admin()

    def renew_admin(self) -> None:
        """This client does not look for a new controller by itself."""
        self.admin = admin.AdminClient(self._settings("admin"))

    def connections_made(self) -> int:
        return sum(b.count("Session establishment complete") for b in self.brokers.values())

    def broker_settings(self, number: int) -> dict[str, object]:
        return SETTINGS | {
            "broker.id": number,
            "listeners": f"SASL_PLAINTEXT://{HOST}:{self.ports[number]}",
            "zookeeper.connect": self.connect_string,
        }

    def launch(self, name: str, settings: Settings) -> Program:
        home = self.deployment.home(name)
        (home / "jaas.conf").write_text(JAAS)
        command = java(self.jars, "kafka.Kafka", {JAAS_FLAG: "jaas.conf"})
        path = write_settings(home / "server.properties", settings)
        return self.deployment.launch(name, *command, path)

    def read(self, path: str) -> Any:
        with self.deployment.client() as client:
            return json.loads(client.ok(ops.get_data(CHROOT + path))[0])

    def _settings(self, user: str) -> dict[str, Any]:
        return {
            "bootstrap.servers": ",".join(f"{HOST}:{port}" for port in self.ports.values()),
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": user,
            "sasl.password": PASSWORD,
            "log_level": 0,
            "enable.metrics.push": False,
        }

    def _create_topic(self) -> None:
        def brokers_known() -> bool:
            return len(self.admin.list_topics(timeout=WAIT_LIMIT).brokers) == len(BROKERS)

        self.deployment.wait_for(brokers_known, "the brokers to meet")
        grant = admin.AclBinding(
            admin.ResourceType.TOPIC,
            TOPIC,
            admin.ResourcePatternType.LITERAL,
            "User:writer",
            "*",
            admin.AclOperation.ALL,
            admin.AclPermissionType.ALLOW,
        )
        self.admin.create_acls([grant])[grant].result()
        self.admin.create_topics([admin.NewTopic(TOPIC, PARTITIONS, len(BROKERS))])[TOPIC].result()
        for number, broker in self.brokers.items():
            self.deployment.wait_for(lambda: "User:writer" in broker.log(), f"the ACL on {number}")  # noqa: B023

    def _change_topic(self, number: int) -> bool:
        """Unlike a record, this is a write to the ensemble."""
        change = admin.ConfigEntry(
            "retention.ms",
            str(BASE_RETENTION_MS + number),
            incremental_operation=admin.AlterConfigOpType.SET,
        )
        topic = admin.ConfigResource("topic", TOPIC, incremental_configs=[change])
        client = self.admin  # If it were freed meanwhile, the result would never come.
        answers = client.incremental_alter_configs([topic], request_timeout=5)
        return answers[topic].result() is None

    def _consume(self) -> list[int]:
        own = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
        consumer = Consumer({**self._settings("admin"), **own})
        consumer.assign([TopicPartition(TOPIC, partition, 0) for partition in range(PARTITIONS)])
        found, finished = [], set[int | None]()
        while len(finished) < PARTITIONS:
            message = consumer.poll(WAIT_LIMIT)
            assert message is not None, "the consumer is stuck"
            if (error := message.error()) is None:
                found.append(int(message.value() or b""))
            elif error.code() == KafkaError._PARTITION_EOF:
                finished.add(message.partition())
        consumer.close()
        return found

    def _last_change(self) -> int:
        topic = admin.ConfigResource("topic", TOPIC)
        config = self.admin.describe_configs([topic])[topic].result()
        return int(config["retention.ms"].value) - BASE_RETENTION_MS

    def _registrations(self) -> dict[int, tuple[int, int]]:
        """Each broker's session and epoch."""
        with self.deployment.client() as client:
            names = client.ok(ops.get_children(f"{CHROOT}/brokers/ids"))
            stats = client.all_ok(ops.exists(f"{CHROOT}/brokers/ids/{name}") for name in names)
        return {int(n): (s.owner, s.czxid) for n, s in zip(names, stats, strict=True)}


def _produce(producer: Producer, number: int) -> KafkaError | None:
    errors: list[KafkaError | None] = []
    try:
        producer.produce(
            TOPIC,
            b"%d" % number,
            partition=number % PARTITIONS,
            on_delivery=lambda error, _: errors.append(error),
        )
    except KafkaException as refusal:
        errors.append(refusal.args[0])
    producer.flush(WAIT_LIMIT)
    return errors[0]


def require_sasl(deployment: Deployment) -> None:
    for member in deployment.ensemble.members:
        give_jaas(member, jaas_section("Server", {"user_kafka": PASSWORD}))


def run(deployment: Deployment, version: str = LAST_VERSION) -> Interruption:
    require_sasl(deployment)
    deployment.ensemble.start_quorum()
    cluster = Cluster(deployment, deployment.connect_string, version)
    with cluster.loaded() as loads:
        connections = cluster.connections_made()
        records, changes = deployment.disturb_leader(*loads)
        moved = cluster.connections_made() - connections
        assert not (moved and deployment.keeps_connections), "a broker was disconnected"
        cluster.fail_controller_over()
        deployment.wait_for_progress(loads, 1)
    cluster.check_znodes(loads[1])
    return Interruption(changes, f"records paused {records:.2f} s; {moved} sessions reconnected")


def migrate(deployment: Deployment) -> Interruption:
    """Starts on ZooKeeper, and restarts each member as the tested program, the leader last."""
    require_sasl(deployment)
    target = deployment.ensemble.members[0].kind
    for member in deployment.ensemble.members:
        member.kind = Kind.ZOOKEEPER
    deployment.ensemble.start()
    cluster = Cluster(deployment, deployment.via_any, LAST_VERSION)
    with cluster.loaded() as loads:
        deployment.wait_for_progress(loads, 2)
        records, changes = loads
        began = changes.last_begun
        for member in [*deployment.ensemble.followers(), deployment.ensemble.leader()]:
            member.restart(target)
            deployment.ensemble.start()
            deployment.wait_for_progress(loads, 3)
        pauses = changes.longest_pause(began), records.longest_pause(began)
        cluster.fail_controller_over()
        deployment.wait_for_progress(loads, 1)
    cluster.check_znodes(changes)
    return Interruption(pauses[0], f"records paused {pauses[1]:.2f} s")
