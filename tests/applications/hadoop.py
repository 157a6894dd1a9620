"""Two NameNodes, whose failover controllers elect the active one through the ensemble."""

import shutil
from contextlib import suppress
from pathlib import Path

from harness import Err, ops, web
from harness.ports import HOST
from harness.records import digest_id
from harness.server import Settings

from . import hadoop_jvm
from .deployment import WAIT_LIMIT, Deployment, Interruption, Program, fetch_json
from .load import Load

ARTIFACTS = [f"org.apache.hadoop:hadoop-{part}:3.4.2" for part in ("common", "hdfs", "hdfs-client")]
NAME_NODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
CONTROLLER = "org.apache.hadoop.hdfs.tools.DFSZKFailoverController"
SERVICE = "ring"
LOCK = f"/hadoop-ha/{SERVICE}/ActiveStandbyElectorLock"
PASSWORD = "hdfs:secret"

SETTINGS = {
    "fs.defaultFS": f"hdfs://{SERVICE}",
    "dfs.nameservices": SERVICE,
    f"dfs.ha.namenodes.{SERVICE}": "first,second",
    "dfs.ha.automatic-failover.enabled": "true",
    # Only a NameNode that does not answer is fenced, and here such a one is dead.
    "dfs.ha.fencing.methods": "shell(true)",
    "dfs.permissions.enabled": "false",
    "dfs.namenode.handler.count": 2,
    "ha.zookeeper.auth": f"digest:{PASSWORD}",
    "ha.zookeeper.acl": f"digest:{digest_id(PASSWORD)}:cdrwa",
}


class Node:
    """A NameNode and its failover controller."""

    name_node: Program
    controller: Program

    def __init__(self, deployment: Deployment, name: str) -> None:
        self.deployment = deployment
        self.name = name
        self.home = deployment.home(name)
        self.web_port = deployment.port()
        self.addresses = {
            f"dfs.namenode.rpc-address.{SERVICE}.{name}": f"{HOST}:{deployment.port()}",
            f"dfs.namenode.http-address.{SERVICE}.{name}": f"{HOST}:{self.web_port}",
            f"dfs.ha.zkfc.port.{SERVICE}.{name}": deployment.port(),
        }

    def configure(self, shared: Settings) -> None:
        own = {"dfs.ha.namenode.id": self.name, "hadoop.tmp.dir": self.home}
        for site in ("core-site.xml", "hdfs-site.xml"):
            hadoop_jvm.write_site(self.home / site, {**shared, **own})
        # The jars lack the NameNode's pages, and only its servlets are needed.
        for folder in ("hdfs", "static"):
            (self.home / "webapps" / folder).mkdir(parents=True)

    def launch(self, role: str, main: str, *arguments: str) -> Program:
        command = hadoop_jvm.command(self.home, _jars(), main, {})
        return self.deployment.launch(f"{self.name}-{role}", *command, *arguments)

    def launch_controller(self, role: str = "controller") -> None:
        self.controller = self.launch(role, CONTROLLER)

    def wait_for_election(self, outcome: str) -> None:
        self.deployment.wait_for(
            lambda: self.controller.count(f" to {outcome} state") and self.state() == outcome,
            f"the {self.name} NameNode to be {outcome}",
            self.name_node,
            self.controller,
        )

    def state(self) -> str | None:
        beans = fetch_json(self.web_port, "/jmx?qry=Hadoop:service=NameNode,name=NameNodeStatus")
        return next((str(bean["State"]) for bean in beans.get("beans", ())), None)

    def activations(self) -> int:
        return self.name_node.count("Starting services required for active state")

    def make_directory(self, number: int) -> bool:
        with suppress(OSError):
            path = f"/webhdfs/v1/load/{number}?op=MKDIRS"
            return web.fetch(self.web_port, path, method="PUT").status == 200
        return False

    def directories(self) -> list[int]:
        listing = fetch_json(self.web_port, "/webhdfs/v1/load?op=LISTSTATUS")
        return [int(entry["pathSuffix"]) for entry in listing["FileStatuses"]["FileStatus"]]


def run(deployment: Deployment) -> Interruption:
    deployment.ensemble.start_quorum()
    first, second = _start(deployment)

    def both_active(_: int) -> bool:
        """Asks the first twice, since a failover may fall between two questions."""
        return all(node.state() == "active" for node in (first, second, first))

    with (
        Load("directories", lambda n: first.make_directory(n) or second.make_directory(n)) as load,
        Load("two active NameNodes", both_active) as overlaps,
    ):
        (pauses,) = deployment.disturb_leader(load)
        assert (first.activations(), second.activations()) == (1, 0), "there was a failover"
        dropped = sum(node.controller.count("Session disconnected") for node in (first, second))
        assert not (dropped and deployment.keeps_connections), "a controller was disconnected"

        # The first NameNode lives on. The other controller must learn of it, and depose it.
        first.controller.kill()
        second.wait_for_election("active")
        assert first.state() == "standby", "two NameNodes are active"
        first.launch_controller("controller-again")
        first.wait_for_election("standby")
        deployment.wait_for_progress([load], 0)

        second.name_node.kill()
        first.wait_for_election("active")
        deployment.wait_for_progress([load], 1)

    assert not overlaps.acknowledged, "two NameNodes were active"
    load.assert_all_kept(first.directories())
    with deployment.client() as anyone:
        assert anyone.call(ops.get_data(LOCK)).err == Err.NO_AUTH
    return Interruption(pauses, f"no failover; {dropped} connections lost")


def _jars() -> list[Path]:
    return hadoop_jvm.jars("hadoop", ARTIFACTS)


def _start(deployment: Deployment) -> list[Node]:
    """The first is active."""
    first, second = nodes = [Node(deployment, "first"), Node(deployment, "second")]
    shared = {
        **SETTINGS,
        **first.addresses,
        **second.addresses,
        "ha.zookeeper.quorum": deployment.connect_string,
        "dfs.namenode.shared.edits.dir": deployment.home("edits").as_uri(),
    }
    for node in nodes:
        node.configure(shared)
    for step in (
        first.launch("format", NAME_NODE, "-format", "-force"),
        first.launch("format-znodes", CONTROLLER, "-formatZK"),
    ):
        assert step.process.wait(WAIT_LIMIT) == 0, f"{step.output.parent.name} failed"
    shutil.copytree(first.home / "dfs", second.home / "dfs")
    for node in nodes:
        node.name_node = node.launch("namenode", NAME_NODE)
    first.launch_controller()
    first.wait_for_election("active")
    second.launch_controller()
    second.wait_for_election("standby")
    return nodes
