"""The applications, by their names on the command line."""

import subprocess
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from harness.programs import CACHE, REPOSITORY

from . import (
    bookkeeper,
    clickhouse,
    clients,
    dubbo,
    flink,
    hadoop,
    hbase,
    hbase_migration,
    kafka,
    kraft,
    patroni,
    pulsar,
    solr,
    spark,
)
from .deployment import Deployment, Interruption


class Application(NamedTuple):
    title: str
    measured: str
    """The work whose longest pause is the interruption."""
    run: Callable[[Deployment], Interruption]
    package: str | None = None
    """Its folder in the cache of scripts/setup."""

    def install(self) -> None:
        if self.package is None or (CACHE / self.package).exists():
            return
        subprocess.check_call(
            [REPOSITORY / "scripts/setup", self.package], stdout=subprocess.DEVNULL
        )


APPLICATIONS = {
    "kafka": Application("Kafka 3.9", "changes to a topic", kafka.run),
    "kafka-3.5": Application(
        "Kafka 3.5", "changes to a topic", partial(kafka.run, version="3.5.2")
    ),
    "kafka-2.8": Application(
        "Kafka 2.8", "changes to a topic", partial(kafka.run, version="2.8.2")
    ),
    "kafka-migration": Application(
        "Kafka, rolling restart from ZooKeeper", "changes to a topic", kafka.migrate
    ),
    "kafka-kraft": Application("Kafka, moving to KRaft", "changes to a topic", kraft.run),
    "bookkeeper": Application("BookKeeper", "entries", bookkeeper.run),
    "pulsar": Application("Pulsar", "messages", pulsar.run),
    "patroni": Application("Patroni", "changes to its settings", patroni.run, "patroni"),
    "clients": Application("Clients", "the slowest client's multis", clients.run, "clients"),
    "solr": Application("SolrCloud", "changes to a collection", solr.run, "solr"),
    "clickhouse": Application("ClickHouse", "inserts", clickhouse.run, "clickhouse"),
    "spark": Application("Spark", "having an active master", spark.run, "spark"),
    "flink": Application("Flink", "checkpoints", flink.run, "flink"),
    "dubbo": Application("Dubbo", "calls", dubbo.run, "dubbo"),
    "hbase": Application("HBase", "replication", hbase.run),
    "hbase-kerberos": Application("HBase with Kerberos", "replication", hbase.run_with_kerberos),
    "hbase-migration": Application(
        "HBase, its own ensemble swapped and back", "changes to a znode", hbase_migration.run
    ),
    "hadoop": Application("Hadoop", "new directories", hadoop.run),
}
