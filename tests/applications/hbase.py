"""HBase with two masters and two region servers, which replicates a table to a second cluster."""

from harness import Acl, Err, ops
from harness.kerberos import Kdc
from harness.records import ALL, READ
from harness.sasl import give_jaas

from .deployment import Deployment, Interruption
from .hbase_cluster import ENSEMBLE_PRINCIPAL, USER, Cluster, User
from .load import Load, rising

# With the default, replacing a killed server would take 90 s.
SESSION_TIMEOUT_MS = 15_000
# With these, the principals of all hosts are the one identity `hbase`.
KERBEROS = {
    "kerberos.removeHostFromPrincipal": "true",
    "kerberos.removeRealmFromPrincipal": "true",
}


def run(deployment: Deployment, kdc: Kdc | None = None) -> Interruption:
    deployment.ensemble.start_quorum()
    settings = {
        "hbase.zookeeper.quorum": deployment.connect_string,
        "zookeeper.session.timeout": SESSION_TIMEOUT_MS,
    }
    source = Cluster(deployment, "hbase", settings, kdc)
    peer = Cluster(deployment, "peer", settings, kdc)
    source.launch(masters=2, region_servers=2)
    peer.launch(masters=1, region_servers=1)
    source.wait_until_ready()
    peer.wait_until_ready()
    user = User(source)
    user.insist("create")
    user.insist("replicate", peer.name)
    if kdc:
        user.insist("grant", "bob")

    # A row needs no znode. A region server stores an offset after each batch that it replicates.
    with (
        Load("rows", lambda number: user.ask("put", number)) as rows,
        Load("replication", rising(lambda: user.ask("replicated"))) as replication,
    ):
        # Replication is slow to start, and that must not count as a pause.
        deployment.wait_for_progress([replication], 0)
        _wait_for_peer(deployment, user, rows)
        writing, pauses = deployment.disturb_leader(rows, replication)
        source.assert_none_aborted()
        dropped = source.servers_disconnected() + peer.servers_disconnected()
        assert not (dropped and deployment.keeps_connections), "a server was disconnected"

        user.insist("roll")
        _replace_region_server(source, user)
        _replace_master(source, user)
        user.insist("snapshot", "last")
        deployment.wait_for_progress([rows, replication], 1)

    rows.assert_all_kept(user.insist("rows", "source"))
    _wait_for_peer(deployment, user, rows)
    rows.assert_all_kept(user.insist("rows", "peer"))
    source.assert_none_aborted()
    peer.assert_none_aborted()
    return Interruption(pauses, f"rows paused {writing:.2f} s; {dropped} servers reconnected")


def run_with_kerberos(deployment: Deployment) -> Interruption:
    with Kdc(deployment.lab) as kdc:
        for member in deployment.ensemble.members:
            member.config |= KERBEROS
            kdc.enrol(give_jaas(member, kdc.section("Server", ENSEMBLE_PRINCIPAL)))
        outcome = run(deployment, kdc)
    with deployment.client() as anyone:
        acl, _ = anyone.ok(ops.get_acl("/hbase/master"))
        owners = {Acl(ALL, "sasl", "hbase"), Acl(ALL, "sasl", USER)}
        assert set(acl) == {*owners, Acl(READ, "world", "anyone")}, acl
        for path in ("/hbase/replication", "/hbase/acl/rows", "/hbase/tokenauth"):
            assert anyone.call(ops.get_children(path)).err == Err.NO_AUTH, path
    return outcome


def _wait_for_peer(deployment: Deployment, user: User, rows: Load) -> None:
    count = len(rows.acknowledged)
    deployment.wait_for(lambda: (user.ask("replicated") or 0) >= count, "the peer to catch up")


def _replace_region_server(cluster: Cluster, user: User) -> None:
    """The master hears of the death by a watch that it set before the elections."""
    killed = cluster.region_servers.pop()
    (survivor,) = cluster.region_servers
    assert killed.port in user.insist("holders"), "the region server to kill holds no region"
    killed.program.kill()
    cluster.deployment.wait_for(
        lambda: any(each.count("SUCCESS; ServerCrashProcedure") for each in cluster.programs()),
        "the region server's work to move",
        *cluster.programs(),
    )
    assert set(user.insist("holders")) == {survivor.port}, "a region did not move"
    assert survivor.program.count("Atomically moved"), "the replication queue did not move"


def _replace_master(cluster: Cluster, user: User) -> None:
    port = user.insist("master")
    (active,) = (master for master in cluster.masters if master.port == port)
    cluster.masters.remove(active)
    active.program.kill()
    cluster.wait_until_ready()
    assert user.insist("master") == cluster.masters[0].port
