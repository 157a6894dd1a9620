"""An ensemble that HBase manages, swapped under load as docs/migration.md says, and back."""

from harness import Kind, Server, commands, ops
from harness.ports import HOST
from harness.programs import JAVA

from . import hadoop_jvm
from .deployment import Deployment, Interruption
from .hbase_cluster import PACKAGE, Cluster, User, jars
from .load import Load

# HBase gives every member the same two ports, so each needs an address of its own.
PEERS = ("127.0.0.2", "127.0.0.3", "127.0.0.4")
# What the guide says that HBase's defaults come to.
ZOO_CFG = {"initLimit": 10, "syncLimit": 5, "maxClientCnxns": 300, "maxSessionTimeout": 90_000}


class ManagedMember:
    """A server that runs either as HBase's HQuorumPeer, or from the guide's zoo.cfg."""

    def __init__(self, server: Server, address: str, peer_port: int, leader_port: int) -> None:
        self.server = server
        own = {
            "dataDir": server.data_dir,
            "clientPort": server.port,
            "clientPortAddress": HOST,
            "admin.enableServer": "false",
        }
        site = {
            "hbase.zookeeper.quorum": ",".join(PEERS),
            "hbase.zookeeper.peerport": peer_port,
            "hbase.zookeeper.leaderport": leader_port,
            **{f"hbase.zookeeper.property.{key}": value for key, value in own.items()},
        }
        hadoop_jvm.write_site(server.home / "hbase-site.xml", site)
        (server.data_dir / "myid").unlink()
        server.config = {
            **{f"server.{n}": f"{peer}:{peer_port}:{leader_port}" for n, peer in enumerate(PEERS)},
            **own,
            **ZOO_CFG,
            "4lw.commands.whitelist": "srvr,stat,mntr,conf",
        }
        main = f"{PACKAGE}.zookeeper.HQuorumPeer"
        self._quorum_peer = hadoop_jvm.command(server.home, jars(), main, {}, address)

    def launch_by_hbase(self) -> None:
        # The rest of ZooKeeper's command line becomes arguments, which HQuorumPeer ignores.
        self.server.java = self._quorum_peer
        self.server.launch(Kind.ZOOKEEPER)

    def launch_from_zoo_cfg(self, kind: Kind) -> None:
        self.server.java = list(JAVA)
        self.server.launch(kind)

    def session_limits(self) -> list[int]:
        limits = []
        for wish in (1, 10**9):
            with self.server.connect(timeout_ms=wish) as client:
                limits.append(client.session.timeout_ms)
                client.ok(ops.close_session())
        return limits


def run(deployment: Deployment) -> Interruption:
    ensemble = deployment.ensemble
    target = ensemble.members[0].kind
    ports = deployment.port(), deployment.port()
    members = {
        server: ManagedMember(server, address, *ports)
        for server, address in zip(ensemble.members, PEERS, strict=True)
    }
    for member in members.values():
        member.launch_by_hbase()
    deployment.wait_for(lambda: all(map(Server.mode, members)), "HBase's ensemble")
    limits = members[ensemble.leader()].session_limits()

    cluster = Cluster(deployment, "hbase", {"hbase.zookeeper.quorum": deployment.via_any})
    cluster.launch(masters=1, region_servers=1)
    cluster.wait_until_ready()
    user = User(cluster)
    user.insist("create")

    # The master keeps the balancer's switch in a znode.
    with (
        Load("rows", lambda number: user.ask("put", number)) as rows,
        Load("switches", lambda number: user.ask("balancer", number)) as switches,
    ):

        def settle(server: Server) -> None:
            deployment.wait_for(lambda: _all_serve(deployment), f"{server} to serve")
            assert members[server].session_limits() == limits, "the settings differ from HBase's"
            deployment.wait_for_progress([rows, switches], 2)
            _assert_digests_agree(deployment)

        deployment.wait_for_progress([rows, switches], 2)
        began = switches.last_begun
        for server in [*ensemble.followers(), ensemble.leader()]:
            commands.run("doctor", "--config", server.config_file)
            server.stop()
            members[server].launch_from_zoo_cfg(target)
            settle(server)
        there = switches.longest_pause(began)

        began = switches.last_begun
        if target is Kind.RINGKEEPER:
            commands.run("swap-back", "--config", ensemble.members[0].config_file)
        for server in [*ensemble.followers(), ensemble.leader()]:
            server.stop()
            members[server].launch_by_hbase()
            settle(server)
        back = switches.longest_pause(began)

    rows.assert_all_kept(user.insist("rows", "source"))
    cluster.assert_none_aborted()
    return Interruption(there, f"{back:.2f} s on the way back")


def _all_serve(deployment: Deployment) -> bool:
    return commands.run("status", "--servers", deployment.via_any, status=None).returncode == 0


def _assert_digests_agree(deployment: Deployment) -> None:
    for server in deployment.ensemble.members:
        # By default HBase's members refuse `mntr`, and only log a mismatch.
        assert server.mntr().get("zk_digest_mismatches_count", "0") == "0", server
        assert "Digests are not matching" not in server.log(), server
