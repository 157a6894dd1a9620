"""Three Kafka brokers that log in by DIGEST-MD5, guard their znodes and keep ACLs of their own."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition, admin

from harness import Acl, Err, Kind, ops
from harness.ports import HOST
from harness.programs import CACHE, LOGGING_JARS
from harness.records import ALL, READ
from harness.sasl import JAAS_FLAG, give_jaas, jaas_section

from .deployment import WAIT_LIMIT, Deployment, Interruption, Program, java, write_settings
from .load import Load

HOME = CACHE / "solr"
JARS = [
    *LOGGING_JARS,
    HOME / "cross-dc-manager/lib/*",
    HOME / "modules/cross-dc/lib/*",
    HOME / "server/solr-webapp/webapp/WEB-INF/lib/*",
]
CHROOT = "/kafka"
TOPIC = "records"
PARTITIONS = 6
BROKERS = (1, 2, 3)
USERS = ("admin", "writer", "stranger")
PASSWORD = "secret"
BASE_RETENTION_MS = 10**9

SETTINGS = {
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
    def __init__(self, deployment: Deployment, connect_strings: list[str]) -> None:
        self.deployment = deployment
        self.ports = {number: deployment.port() for number in BROKERS}
        self.brokers = {n: self._launch(n, connect_strings[n - 1]) for n in BROKERS}
        for number, broker in self.brokers.items():
            deployment.wait_for(lambda: "] started" in broker.log(), f"broker {number}", broker)  # noqa: B023
        self.admin = admin.AdminClient(self._settings("admin"))
        self._create_topic()
        self.registrations = self._registrations()
        assert set(self.registrations) == set(BROKERS)

    @contextmanager
    def loaded(self) -> Iterator[tuple[Load, Load]]:
        """Gives the loads of records and of changes to the topic, and checks all afterwards."""
        producer = Producer({**self._settings("writer"), "enable.idempotence": True})
        with (
            Load("records", lambda number: _produce(producer, number) is None) as records,
            Load("topic changes", self._change_topic) as changes,
        ):
            yield records, changes
        alive = {n: self.registrations[n] for n, broker in self.brokers.items() if broker.running()}
        assert self._registrations() == alive, "a broker lost its session"
        records.assert_all_kept(self._consume())
        retention = int(self._read(f"/config/topics/{TOPIC}")["config"]["retention.ms"])
        assert retention >= BASE_RETENTION_MS + changes.acknowledged[-1], "a change is lost"
        self._check_guards()

    def fail_controller_over(self) -> None:
        """Takes a session timeout, which the other brokers' sessions thus outlive."""
        old, epoch = self._read("/controller")["brokerid"], self._read("/controller_epoch")
        self.brokers[old].kill()
        with self.deployment.client() as client:

            def is_out_of_sync(partition: int) -> bool:
                path = f"{CHROOT}/brokers/topics/{TOPIC}/partitions/{partition}/state"
                state = json.loads(client.ok(ops.get_data(path))[0])
                return old not in state["isr"] and state["controller_epoch"] > epoch

            self.deployment.wait_for(
                lambda: all(map(is_out_of_sync, range(PARTITIONS))), "a new controller's work"
            )
        assert self._read("/controller")["brokerid"] != old
        # This client does not look for a new controller by itself.
        self.admin = admin.AdminClient(self._settings("admin"))

    def connections_made(self) -> int:
        return sum(b.count("Session establishment complete") for b in self.brokers.values())

    def _launch(self, number: int, connect_string: str) -> Program:
        home = self.deployment.home(f"broker{number}")
        own = {
            "broker.id": number,
            "listeners": f"SASL_PLAINTEXT://{HOST}:{self.ports[number]}",
            "zookeeper.connect": connect_string + CHROOT,
        }
        (home / "jaas.conf").write_text(JAAS)
        command = java(
            JARS, "kafka.Kafka", {JAAS_FLAG: "jaas.conf", "zookeeper.fips-mode": "false"}
        )
        settings = write_settings(home / "server.properties", SETTINGS | own)
        return self.deployment.launch(home.name, *command, settings)

    def _settings(self, user: str) -> dict[str, Any]:
        return {
            "bootstrap.servers": ",".join(f"{HOST}:{port}" for port in self.ports.values()),
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": user,
            "sasl.password": PASSWORD,
            "log_level": 0,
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

    def _check_guards(self) -> None:
        refusal = _produce(Producer(self._settings("stranger")), -1)
        assert refusal and refusal.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED, refusal
        with self.deployment.client() as anyone:
            acl, _ = anyone.ok(ops.get_acl(f"{CHROOT}/brokers/topics/{TOPIC}"))
            assert set(acl) == {Acl(ALL, "sasl", "kafka"), Acl(READ, "world", "anyone")}, acl
            assert anyone.call(ops.delete(f"{CHROOT}/controller")).err == Err.NO_AUTH
            assert anyone.call(ops.get_children(f"{CHROOT}/config/users")).err == Err.NO_AUTH

    def _registrations(self) -> dict[int, tuple[int, int]]:
        """Each broker's session and epoch."""
        with self.deployment.client() as client:
            names = client.ok(ops.get_children(f"{CHROOT}/brokers/ids"))
            stats = client.all_ok(ops.exists(f"{CHROOT}/brokers/ids/{name}") for name in names)
        return {int(n): (s.owner, s.czxid) for n, s in zip(names, stats, strict=True)}

    def _read(self, path: str) -> Any:
        with self.deployment.client() as client:
            return json.loads(client.ok(ops.get_data(CHROOT + path))[0])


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


def _require_sasl(deployment: Deployment) -> None:
    for member in deployment.ensemble.members:
        give_jaas(member, jaas_section("Server", {"user_kafka": PASSWORD}))


def run(deployment: Deployment) -> Interruption:
    _require_sasl(deployment)
    deployment.ensemble.start_quorum()
    cluster = Cluster(deployment, [deployment.connect_string] * len(BROKERS))
    with cluster.loaded() as loads:
        connections = cluster.connections_made()
        records, changes = deployment.kill_leader(*loads)
        moved = cluster.connections_made() - connections
        assert not (moved and deployment.keeps_connections), "a broker was disconnected"
        cluster.fail_controller_over()
        deployment.wait_for_progress(loads, 1)
    return Interruption(changes, f"records paused {records:.2f} s; {moved} sessions reconnected")


def migrate(deployment: Deployment) -> Interruption:
    """Starts on ZooKeeper, and restarts each member as the tested program, the leader last."""
    _require_sasl(deployment)
    target = deployment.ensemble.members[0].kind
    for member in deployment.ensemble.members:
        member.kind = Kind.ZOOKEEPER
    deployment.ensemble.start()
    cluster = Cluster(deployment, [deployment.via_any] * len(BROKERS))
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
    return Interruption(pauses[0], f"records paused {pauses[1]:.2f} s")
