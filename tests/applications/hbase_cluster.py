"""The processes of an HBase cluster on the local file system, and a client of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.kerberos import REALM, Kdc
from harness.ports import HOST
from harness.programs import SOURCES
from harness.sasl import JAAS_FLAG
from harness.server import Settings

from . import hadoop_jvm
from .deployment import Deployment, Program, fetch_json

PACKAGE = "org.apache.hadoop.hbase"
ENSEMBLE_PRINCIPAL = "zookeeper/localhost"
RPC_PRINCIPAL = "hbase/localhost"
USER = "ann"

SETTINGS = {
    "hbase.cluster.distributed": "true",
    # A write to a local file outlasts a killed process, which is all that these tests need.
    "hbase.unsafe.stream.capability.enforce": "false",
    "hbase.wal.provider": "filesystem",
    "hbase.master.hostname": "localhost",
    "hbase.unsafe.regionserver.hostname": "localhost",
    "hbase.master.info.port": -1,
    "hbase.regionserver.info.port": -1,
    "hbase.regionserver.handler.count": 4,
    "hbase.regionserver.metahandler.count": 6,
    "hbase.master.procedure.threads": 4,
    "hbase.netty.worker.count": 2,
    "hbase.server.allocator.pool.enabled": "false",
    "hbase.master.wait.on.regionservers.interval": 100,
    "hbase.regionserver.msginterval": 500,
    # An idle source would look at its log once a second, and hide shorter pauses.
    "replication.source.sleepforretries": 20,
    "replication.sleep.before.failover": 100,
}


def jars() -> list[Path]:
    return hadoop_jvm.jars("hbase", ["org.apache.hbase:hbase-server:2.6.4-hadoop3"])


@dataclass
class Daemon:
    program: Program
    port: int


class Cluster:
    """Keeps its znodes under `/name`. With a `kdc`, every process logs in, and tables have ACLs."""

    def __init__(
        self, deployment: Deployment, name: str, settings: Settings, kdc: Kdc | None = None
    ) -> None:
        self.deployment = deployment
        self.name = name
        self.kdc = kdc
        self.settings = {
            **SETTINGS,
            "hbase.rootdir": (deployment.home(name) / "root").as_uri(),
            "zookeeper.znode.parent": f"/{name}",
            **(_secure_settings(kdc) if kdc else {}),
            **settings,
        }
        self.masters: list[Daemon] = []
        self.region_servers: list[Daemon] = []

    def launch(self, masters: int, region_servers: int) -> None:
        for number in range(masters):
            self.masters.append(self._daemon("master", "HMaster", number))
        for number in range(region_servers):
            self.region_servers.append(self._daemon("regionserver", "HRegionServer", number))

    def programs(self) -> list[Program]:
        return [daemon.program for daemon in self.masters + self.region_servers]

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            ready = sum(m.program.count("Master has completed init") for m in self.masters)
            serving = all(server.program.count("Serving as") for server in self.region_servers)
            return ready > 0 and serving

        self.deployment.wait_for(is_ready, f"the cluster {self.name}", *self.programs())

    def assert_none_aborted(self) -> None:
        """A server aborts if its session ends, or if a write to the ensemble fails."""
        for program in self.programs():
            name = program.output.parent.name
            assert program.running() and not program.count("ABORTING"), f"{name} aborted"

    def servers_disconnected(self) -> int:
        return sum("Received Disconnected" in program.log() for program in self.programs())

    def start_java(
        self, name: str, principal: str, main: object, own: Settings, *arguments: object
    ) -> Program:
        home = self.deployment.home(name)
        settings = {**self.settings, "hbase.tmp.dir": home, **own}
        hadoop_jvm.write_site(home / "hbase-site.xml", settings)
        properties: dict[str, object] = {
            "org.apache.hbase.thirdparty.io.netty.tryReflectionSetAccessible": "true",
            f"org.slf4j.simpleLogger.log.{PACKAGE}.zookeeper.ZKWatcher": "debug",
        }
        if self.kdc:
            secure = {"hadoop.security.authentication": "kerberos"}
            hadoop_jvm.write_site(home / "core-site.xml", secure)
            (home / "jaas.conf").write_text(self.kdc.section("Client", principal))
            properties |= {
                JAAS_FLAG: home / "jaas.conf",
                "java.security.krb5.conf": self.kdc.config,
                "zookeeper.server.principal": ENSEMBLE_PRINCIPAL,
            }
        command = hadoop_jvm.command(home, jars(), main, properties)
        return self.deployment.launch(name, *command, *arguments)

    def _daemon(self, role: str, main: str, number: int) -> Daemon:
        name = f"{self.name}-{role}{number + 1}"
        port = self.deployment.port()
        own = {f"hbase.{role}.port": port, f"hbase.{role}.ipc.address": HOST}
        # As on separate hosts, each server shows the ensemble a principal of its own.
        program = self.start_java(name, f"hbase/{name}", f"{PACKAGE}.{role}.{main}", own, "start")
        return Daemon(program, port)


class User:
    """HBase's Java client. The actions are those of HBaseUser.java."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._port = cluster.deployment.port()
        own: dict[str, object] = {}
        if cluster.kdc:
            own["hbase.client.keytab.file"] = cluster.kdc.keytab(USER)
            own["hbase.client.keytab.principal"] = f"{USER}@{REALM}"
        self.program = cluster.start_java("user", USER, SOURCES / "HBaseUser.java", own, self._port)

    def ask(self, action: str, argument: object = "") -> Any:
        """Gives None if the action failed."""
        return fetch_json(self._port, f"/{action}/{argument}").get("result")

    def insist(self, action: str, argument: object = "") -> Any:
        what = f"{action} {argument}".strip()
        needed = [self.program, *self._cluster.programs()]
        return self._cluster.deployment.wait_for(lambda: self.ask(action, argument), what, *needed)


def _secure_settings(kdc: Kdc) -> Settings:
    access = f"{PACKAGE}.security.access.AccessController"
    tokens = f"{PACKAGE}.security.token.TokenProvider"
    settings: dict[str, object] = {
        "hbase.security.authentication": "kerberos",
        "hbase.security.authorization": "true",
        "hbase.superuser": USER,
        "hbase.coprocessor.master.classes": access,
        "hbase.coprocessor.regionserver.classes": access,
        "hbase.coprocessor.region.classes": f"{tokens},{access}",
    }
    for role in ("master", "regionserver"):
        settings[f"hbase.{role}.kerberos.principal"] = f"{RPC_PRINCIPAL}@{REALM}"
        settings[f"hbase.{role}.keytab.file"] = kdc.keytab(RPC_PRINCIPAL)
    return settings
