"""ringkeeper and ZooKeeper in one ensemble."""

import pytest

from harness import Acl, Err, Kind, ops, wait_for
from harness.history import Workload
from harness.load import churn, repeating
from harness.replicas import assert_identical, has_logged, read_replica, syncs
from harness.trees import read_tree

pytestmark = pytest.mark.own_behaviour

OURS = Kind.RINGKEEPER
each_release = pytest.mark.parametrize("java", [Kind.ZOOKEEPER, Kind.ZOOKEEPER_38], ids=str)
each_release_when_long = pytest.mark.parametrize(
    "java", [Kind.ZOOKEEPER, pytest.param(Kind.ZOOKEEPER_38, marks=pytest.mark.long)], ids=str
)


def make_every_txn(server, root):
    acl = [Acl(31, "world", "anyone"), Acl(1, "ip", "10.0.0.0/8"), Acl(31, "auth", "")]
    client, brief = server.connect(), server.connect()
    client.ok(ops.auth("user:secret"))
    client.all_ok(
        [
            ops.create(root, None),
            ops.create2(f"{root}/é", bytes(range(256)), acl),
            ops.create(f"{root}/large", bytes(1_000_000)),
            ops.create(f"{root}/kept-", flags=ops.EPHEMERAL_SEQUENTIAL),
            ops.create_container(f"{root}/container"),
            ops.create_container(f"{root}/emptied"),
            ops.create(f"{root}/emptied/child"),
            ops.delete(f"{root}/emptied/child"),
            ops.create_ttl(f"{root}/lasting", ttl_ms=3_600_000),
            ops.create_ttl(f"{root}/fleeting", ttl_ms=1),
            ops.set_data(f"{root}/large", b"small"),
            ops.set_acl(root, acl),
            ops.multi(),
            ops.multi(
                ops.check(root),
                ops.create(f"{root}/m"),
                ops.create2(f"{root}/m/s-", flags=ops.SEQUENTIAL),
                ops.create_container(f"{root}/m/container"),
                ops.create_ttl(f"{root}/m/ttl", ttl_ms=3_600_000),
                ops.set_data(f"{root}/m", b"set"),
                ops.delete(f"{root}/m/container"),
            ),
        ]
    )
    assert client.call(ops.create(root)).err == Err.NODE_EXISTS
    failed = client.ok(ops.multi(ops.create(f"{root}/no"), ops.check(root, 7), ops.delete(root)))
    assert [err for _, err in failed] == [Err.OK, Err.BAD_VERSION, Err.RUNTIME_INCONSISTENCY]
    brief.all_ok([ops.create(f"{root}/closed", flags=ops.EPHEMERAL), ops.close_session()])
    server.connect(timeout_ms=2000).ok(ops.create(f"{root}/expired", flags=ops.EPHEMERAL))


@each_release
@pytest.mark.parametrize("java_leads", [True, False], ids=["java leads", "ringkeeper leads"])
def test_every_kind_of_txn_reaches_every_kind_of_member(lab, java, java_leads):
    ensemble = lab.ensemble(
        [java, OURS, java] if java_leads else [java, OURS, OURS],
        [OURS] if java_leads else [OURS, java],
        config={"extendedTypesEnabled": "true"},
        properties={"znode.container.checkIntervalMs": 200},
    )
    leader = ensemble.start_quorum()
    for index, member in enumerate(ensemble.start().members):
        make_every_txn(member, f"/{index}")
    client = leader.connect()
    for index in range(len(ensemble.members)):
        for name in ("emptied", "fleeting", "expired"):
            path = f"/{index}/{name}"
            wait_for(lambda path=path: client.call(ops.exists(path)).err, f"{path} to go")
    assert "/1/m/ttl" in assert_identical(ensemble.members)
    assert [len(syncs(member)) for member in ensemble.members if member is not leader] == [1] * (
        len(ensemble.members) - 1
    )
    texts = {member.connect().ok(ops.get_data("/zookeeper/config"))[0] for member in lab.servers}
    assert len(texts) == 1
    modes = ["follower", "follower", "leader", "observer", "observer"][: len(ensemble.members)]
    assert [member.mode() for member in ensemble.members] == modes
    assert [member.mntr()["zk_server_state"] for member in ensemble.members] == modes
    counts = [leader.mntr()[f"zk_synced_{role}"] for role in ("followers", "observers")]
    assert counts == ["2", str(len(ensemble.observers))]


@each_release_when_long
@pytest.mark.parametrize("java_leads", [True, False], ids=["java leads", "ringkeeper leads"])
def test_a_member_catches_up_under_load_by_snap_and_then_by_diff(lab, java, java_leads):
    kinds = [OURS, OURS, java] if java_leads else [java, OURS, OURS]
    ensemble = lab.ensemble(kinds, config={"snapshotSizeFactor": -1})
    network = lab.network(ensemble)
    leader, late = ensemble.start_quorum(), ensemble.members[0]
    churn(leader, "/before", 40)
    roots = (f"/during{n}" for n in range(1_000_000))
    with repeating(lambda: churn(leader, next(roots), 5)):
        late.start()
    # An empty member copies from a ZooKeeper under an id that has no vote, and then joins again.
    first = ["Snap", "Diff"] if java_leads else ["Snap"]
    assert syncs(late) == first
    assert_identical(ensemble.members)

    network.separate([late])
    network.reset([late])
    churn(leader, "/missed", 5)
    network.heal()
    wait_for(lambda: syncs(late) == [*first, "Diff"], "a DIFF")
    assert "/missed/0" in assert_identical(ensemble.members)
    late.kill()
    late.start(OURS if late.kind is java else java)
    assert_identical(ensemble.members)


def strand_a_write(ensemble, network, follower):
    """Leaves a write that only the leader and one follower of five have logged."""
    leader = ensemble.leader()
    client = leader.connect()
    client.ok(ops.create("/committed"))
    assert_identical(ensemble.members)
    network.separate([leader, follower])
    client.send(ops.create("/stranded"))
    wait_for(lambda: has_logged(follower, "/stranded"), "the proposal")
    return client


@each_release_when_long
def test_a_java_leader_truncates_what_never_committed(lab, java):
    ensemble = lab.ensemble([OURS, OURS, OURS, java, OURS])
    network = lab.network(ensemble)
    old, follower = ensemble.start_quorum(), ensemble.start().members[0]
    strand_a_write(ensemble, network, follower)
    network.reset([old, follower], ensemble.members[1:4])
    assert ensemble.leader(ensemble.members[1:4]).kind is java
    network.heal()
    wait_for(lambda: all("Trunc" in syncs(member) for member in (old, follower)), "two TRUNCs")
    assert "/stranded" not in assert_identical(ensemble.members)
    for member in (old, follower):
        assert not has_logged(member, "/stranded")
        assert "/stranded" not in read_replica(member.restart())


@each_release_when_long
def test_a_java_follower_keeps_an_open_write_through_trunc_and_loses_a_dead_one(lab, java):
    # The followers that are cut off must wait for their leader until the TRUNC is done.
    config = {"syncLimit": 300, "ringkeeper.leaderTimeoutMs": 30_000}
    ensemble = lab.ensemble([java, OURS, OURS, OURS, OURS], config=config)
    network = lab.network(ensemble)
    leader, follower = ensemble.start_quorum(), ensemble.start().members[0]
    client = strand_a_write(ensemble, network, follower)
    network.reset([follower], [leader])
    # It needs to hear a quorum to find its leader again.
    network.heal([follower])
    wait_for(lambda: syncs(follower)[-1] == "Trunc", "a TRUNC")
    network.heal()
    assert client.receive().value == "/stranded"
    assert "/stranded" in assert_identical(ensemble.members)

    network.separate([leader, follower])
    client.send(ops.create("/dead"))
    wait_for(lambda: has_logged(follower, "/dead"), "the proposal")
    network.reset([leader, follower], ensemble.members[1:4])
    ensemble.leader(ensemble.members[1:4])
    network.heal()
    wait_for(lambda: syncs(follower)[-1] == "Snap", "a SNAP")
    assert "/dead" not in assert_identical(ensemble.members)
    follower.kill()
    assert "/dead" not in read_replica(follower.start())


@each_release_when_long
@pytest.mark.timeout(400)
def test_a_rolling_migration_and_its_rollback_lose_nothing(lab, java):
    # A ZooKeeper that gets a snapshot from a busy one counts false mismatches, so keep to DIFFs.
    properties = {"zookeeper.commitLogCount": 1_000_000}
    ensemble = lab.ensemble([java] * 3, config={"snapCount": 400}, properties=properties).start()
    churn(ensemble.leader(), "/settled", 10)

    def settled(server):
        with server.connect() as client:
            return read_tree(client, "/settled")

    before = settled(ensemble.leader())
    with Workload(ensemble.members) as load:
        for kind in (OURS, java):
            for member in [*ensemble.followers(), ensemble.leader()]:
                load.progress()
                member.restart(kind)
                ensemble.start()
                assert settled(member) == before
        load.progress()
    load.check(ensemble.leader())
    assert_identical(ensemble.members)


@pytest.mark.long
def test_a_reconfig_by_a_java_leader_is_followed(lab):
    config = {"reconfigEnabled": "true", "skipACL": "yes"}
    ensemble = lab.ensemble([OURS, OURS, Kind.ZOOKEEPER], [OURS], config)
    ensemble.start_quorum()
    observer = ensemble.start().observers[0]
    line = observer.config["server.4"].replace("observer", "participant")
    text, _ = ensemble.members[0].connect().ok(ops.reconfig(f"server.4={line};{observer.address}"))
    wait_for(lambda: observer.mode() == "follower", "the promotion")
    for member in ensemble.members:
        assert member.connect().ok(ops.get_data("/zookeeper/config"))[0] == text
    assert_identical(ensemble.members)


@pytest.mark.long
def test_an_ensemble_laid_out_as_hbase_does_it_migrates(lab):
    """Its ids begin at 0, and its logs lie beside its snapshots."""
    ensemble = lab.ensemble([OURS, Kind.ZOOKEEPER_38, OURS], config={"dataLogDir": None})
    for number, member in enumerate(ensemble.members):
        (member.data_dir / "myid").write_text(f"{number}\n")
        for other in range(3):
            member.config[f"server.{other}"] = member.config.pop(f"server.{other + 1}")
    zero, java, two = ensemble.start().members
    with Workload(ensemble.members) as load:
        load.progress()
        java.restart(OURS)
        ensemble.start()
        # With the others a write behind, it is server 0 that must lead.
        two.kill()
        load.progress()
        java.kill()
        two.launch()
        assert ensemble.leader() is zero
        load.progress()
    load.check(zero)
    assert_identical(ensemble.start().members)
