"""The applications, by their names on the command line."""

import subprocess
from collections.abc import Callable
from typing import NamedTuple

from harness.programs import CACHE, REPOSITORY

from . import clickhouse, dubbo, flink, hbase, kafka, solr, spark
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
        if self.package == "solr":
            raise FileNotFoundError("Kafka and Solr come from conda-forge: put micromamba on PATH")
        subprocess.check_call(
            [REPOSITORY / "scripts/setup", self.package], stdout=subprocess.DEVNULL
        )


APPLICATIONS = {
    "kafka": Application("Kafka", "changes to a topic", kafka.run, "solr"),
    "kafka-migration": Application(
        "Kafka, rolling restart from ZooKeeper", "changes to a topic", kafka.migrate, "solr"
    ),
    "solr": Application("SolrCloud", "changes to a collection", solr.run, "solr"),
    "clickhouse": Application("ClickHouse", "inserts", clickhouse.run, "clickhouse"),
    "spark": Application("Spark", "having an active master", spark.run, "spark"),
    "flink": Application("Flink", "checkpoints", flink.run, "flink"),
    "dubbo": Application("Dubbo", "calls", dubbo.run, "dubbo"),
    "hbase-traffic": Application("HBase's traffic", "replication offsets", hbase.run),
}
