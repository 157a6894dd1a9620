"""Moving from ZooKeeper 3.4 to 3.7, and back."""

import pytest

from harness import Acl, Err, Kind, ops, wait_for
from harness.commands import report, run
from harness.history import Workload
from harness.load import assert_replicates, churn, repeating
from harness.prometheus import scrape
from harness.replicas import assert_identical, read_replica, syncs
from harness.sasl import give_jaas, jaas_section

pytestmark = pytest.mark.own_behaviour

OURS, OLD = Kind.RINGKEEPER, Kind.ZOOKEEPER_3_4_14
RELEASES = [kind for kind in Kind if kind is not OURS]
SASL = {f"quorum.auth.{key}Sasl": "true" for key in ("enable", "learnerRequire", "serverRequire")}


def releases(in_ci, kinds=RELEASES):
    marked = [pytest.param(k, marks=[] if k in in_ci else pytest.mark.long) for k in kinds]
    return pytest.mark.parametrize("java", marked, ids=str)


def secure(ensemble, java, pki):
    """With all that the release has between servers."""
    for member in ensemble.members:
        if java.version >= (3, 4, 10):
            server = jaas_section("QuorumServer", {"user_peer": "hunter2"})
            learner = jaas_section("QuorumLearner", {"username": "peer", "password": "hunter2"})
            give_jaas(member, server, learner).config |= {**SASL, "fips-mode": "false"}
        if java.version >= (3, 5, 5):
            member.config |= {"sslQuorum": "true", **pki.settings("ssl.quorum.")}


def assert_only_3_4s_writes_are_taken(server, root):
    client = server.connect()
    path, stat = client.ok(ops.create2(root, b"abc"))
    assert (path, stat) == (root, client.ok(ops.exists(root)))
    ((_, (path, stat)),) = client.ok(ops.multi(ops.create2(f"{root}/m")))
    assert (path, stat) == (f"{root}/m", client.ok(ops.exists(path)))
    # The identities make a txn that only later releases can read.
    for number in range(10):
        client.ok(ops.auth(f"{number}{'u' * 1000}:secret"))
    requests = [
        ops.create_container(f"{root}/c"),
        ops.set_data(root, b"between"),
        ops.create_ttl(f"{root}/t", ttl_ms=1000),
        ops.multi(ops.create(f"{root}/no"), ops.create_container(f"{root}/c")),
        ops.reconfig(leaving="1"),
        ops.create(f"{root}/long", bytes(1_045_000), [Acl(31, "auth", "")]),
        ops.create(f"{root}/large", bytes(1_045_000)),
    ]
    client.send(*requests)
    refused = Err.UNIMPLEMENTED
    expected = [refused, Err.OK, refused, refused, refused, Err.BAD_ARGUMENTS, Err.OK]
    assert [client.receive().err for _ in requests] == expected
    assert sorted(client.ok(ops.get_children(root))) == ["large", "m"]


def finish_migration(server, **options):
    return run("finish-migration", "--config", server.config_file, **options)


@releases([Kind.ZOOKEEPER_3_4_6, Kind.ZOOKEEPER_3_5_10])
@pytest.mark.parametrize("security", ["plain", pytest.param("secure", marks=pytest.mark.long)])
@pytest.mark.timeout(600)
def test_a_live_swap_and_the_way_back_lose_nothing(lab, pki, java, security):
    """Each program leads a mixed ensemble on the way there, or on the way back."""
    properties = {"zookeeper.commitLogCount": 1_000_000}
    # These ZooKeepers lose writes if a slow sync times out, so none may on a busy machine.
    config = {"snapCount": 2000, "initLimit": 300, "syncLimit": 300}
    ensemble = lab.ensemble([java] * 3, [java], config, properties)
    if security == "secure":
        secure(ensemble, java, pki)
    churn(ensemble.start().leader(), "/settled", 10)
    with Workload(ensemble.members) as load:
        for kind in (OURS, java):
            for member in [*ensemble.observers, *ensemble.followers(), ensemble.leader()]:
                load.progress()
                member.restart(kind)
                ensemble.start()
                with member.connect() as client:
                    client.ok(ops.sync())
                for ours in [other for other in ensemble.members if other.kind is OURS]:
                    with ours.connect() as client:
                        client.ok(ops.create2("/with-stat-", flags=ops.SEQUENTIAL))
            assert ensemble.leader().kind is kind
        load.progress()
    load.check(ensemble.leader())
    tree = assert_identical(ensemble.members)
    assert sum(path.startswith("/with-stat-") for path in tree) == 16


@releases([OLD], [kind for kind in RELEASES if (3, 4, 6) <= kind.version < (3, 8)])
@pytest.mark.parametrize("java_leads", [True, False], ids=["java leads", "ringkeeper leads"])
def test_an_empty_member_joins_under_load_and_can_be_swapped(lab, java, java_leads):
    ensemble = lab.ensemble([OURS, java, java] if java_leads else [java, OURS, OURS])
    leader, late = ensemble.start_quorum(), ensemble.members[0]
    churn(leader, "/before", 40)
    roots = (f"/during{n}" for n in range(1_000_000))
    with repeating(lambda: churn(leader, next(roots), 5)):
        late.start()
    assert syncs(late)[0] == "Snap"
    assert_identical(ensemble.members)
    late.restart(OURS if late.kind is java else java)
    assert_identical(ensemble.members)


@pytest.mark.parametrize("java_leads", [True, False], ids=["java leads", "ringkeeper leads"])
def test_a_3_4_peer_is_sent_nothing_that_it_cannot_read(lab, pki, java_leads):
    kinds = [OURS, OURS, OLD] if java_leads else [OLD, OURS, OURS]
    ensemble = lab.ensemble(kinds, [OURS], {"extendedTypesEnabled": "true"})
    secure(ensemble, OLD, pki)
    ensemble.start_quorum()
    ours = [member for member in ensemble.start().members if member.kind is OURS]
    for member in ours:
        assert_only_3_4s_writes_are_taken(member, f"/{member.port}")
        assert "still runs ZooKeeper 3.4" in finish_migration(member, status=1).stderr
    assert_identical(ensemble.members)
    assert not any("Unsupported Txn" in member.log() for member in ensemble.members)
    assert len(syncs(ensemble.observers[0])) == 1


def test_one_command_closes_the_way_back_on_every_member_for_good(lab):
    ensemble = lab.ensemble([OURS, OURS, OLD], config={"snapshot.compression.method": "gz"})
    ensemble.start_quorum()
    first, second, third = ensemble.start().members
    third.restart(OURS)
    for member in ensemble.members:
        member.kill()
    for member in ensemble.start().members:
        assert_only_3_4s_writes_are_taken(member, f"/{member.port}")
    assert first.snapshots()[-1].suffix != ".gz"

    third.kill()
    finish_migration(ensemble.followers()[0])
    first.connect().ok(ops.create_container("/allowed"))
    third.start()
    wait_for(lambda: "way back to ZooKeeper 3.4 is closed" in third.last_log(), "the news")
    for member in ensemble.members:
        member.stop()
    for member in ensemble.start().members:
        member.connect().ok(ops.create_container(f"/allowed{member.port}"))
        assert "is open" not in member.last_log()

    late = ensemble.followers()[0]
    late.stop()
    for path in [*late.data_dir.glob("version-2/*"), *late.log_dir.glob("version-2/*")]:
        path.unlink()
    late.launch(OLD)
    ensemble.leader().wait_for_log("cannot hold the tree's containers")
    assert late.mode() is None


def test_a_3_4_peer_gets_a_snapshot_in_place_of_txns_that_it_cannot_read(lab):
    ensemble = lab.ensemble([OLD, OURS, OURS])
    leader, old = ensemble.start_quorum(), ensemble.start().members[0]
    assert_replicates(ensemble.members, "/before")
    old.kill()
    wait_for(lambda: leader.mntr()["zk_synced_followers"] == "1", "its loss")
    finish_migration(leader)
    leader.connect().all_ok([ops.create2("/a"), ops.create_container("/b"), ops.delete("/b")])
    assert syncs(old.start()) == ["Snap"]
    assert_only_3_4s_writes_are_taken(leader, "/spared")
    assert "/a" in assert_identical(ensemble.members)


@releases([OLD], [kind for kind in RELEASES if kind.version < (3, 5)])
@pytest.mark.parametrize("snap_count", [100_000, 20], ids=["only logs", "snapshots"])
def test_a_standalone_server_goes_back_to_3_4(lab, java, snap_count):
    server = lab.server(java, {"snapCount": snap_count}).start()
    churn(server, "/old", 10)
    before = read_replica(server)
    server.config |= {"snapshot.compression.method": "snappy", "extendedTypesEnabled": "true"}
    server.config |= {"admin.enableServer": "true", "admin.serverAddress": "127.0.0.1"}
    server.config["admin.serverPort"] = lab.ports.take()
    assert read_replica(server.restart(OURS)) == before
    assert_only_3_4s_writes_are_taken(server.restart(), "/new")
    churn(server, "/newer", 10)
    after = read_replica(server)
    assert read_replica(server.restart(java)) == after
    assert scrape(server.restart(OURS))["ringkeeper_way_back_open"] == 1
    finish_migration(server)
    server.kill()
    assert scrape(server.start())["ringkeeper_way_back_open"] == 0
    server.connect().ok(ops.create_container("/allowed"))
    restored = lab.server()
    run("restore", server.snapshots()[-1], "--into", restored.data_dir)
    restored.start().connect().ok(ops.create_container("/also-allowed"))


@releases([OLD, Kind.ZOOKEEPER_3_5_10, Kind.ZOOKEEPER])
def test_doctor_names_the_source_and_only_3_4s_files_restrict_writes(lab, java):
    server = lab.server(java, {"4lw.commands.whitelist": None}).start()
    server.connect().ok(ops.create("/a"))

    def findings():
        found = report("doctor", "--config", server.config_file)["findings"]
        return " | ".join(f["text"] for f in found if f["topic"] == "migration")

    version, is_3_4 = ".".join(map(str, java.version)), java.version < (3, 5)
    live = findings()
    assert f"ZooKeeper {version}" in live
    assert ("`exists` will need" in live) == (java is not Kind.ZOOKEEPER)
    assert ("four-letter words" in live) == ("finish-migration" in live) == is_3_4
    server.stop()
    assert version[:3] in findings().split(" | ")[0]
    outcome = server.start(OURS).connect().call(ops.create_container("/c")).err
    assert outcome == (Err.UNIMPLEMENTED if is_3_4 else Err.OK)


def test_logs_without_a_snapshot_are_not_trusted_across_epochs(lab):
    ensemble = lab.ensemble([OLD] * 3).start()
    churn(ensemble.leader(), "/first", 2)
    ensemble.leader().restart()
    churn(ensemble.start().leader(), "/second", 2)
    member = ensemble.followers()[0]
    member.stop()
    for snapshot in member.snapshots():
        snapshot.unlink()
    assert syncs(member.start(OURS))[0] == "Snap"
    assert {"/first", "/second"} <= assert_identical(ensemble.members).keys()
