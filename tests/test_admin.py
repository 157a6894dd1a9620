"""Words in an ensemble and at size, and starting a member."""

import re
import socket

import pytest

from harness import PRODUCT, Kind, ops, web
from harness.load import repeating
from harness.ports import HOST
from harness.waiting import wait_for


def test_a_members_conf_is_that_of_a_zookeeper_beside_it(lab):
    ensemble = lab.ensemble([Kind.ZOOKEEPER, PRODUCT, PRODUCT]).start()
    expected, actual = (
        member.word("conf").split("membership: \n") for member in ensemble.members[:2]
    )
    assert actual[1] == expected[1]
    assert re.sub("=.*", "", actual[0]) == re.sub("=.*", "", expected[0])
    assert f"electionPort={ensemble.election_ports[1]}\n" in actual[0]


def test_a_leader_counts_its_learners(lab):
    ensemble = lab.ensemble(observers=[PRODUCT]).start()
    leader = ensemble.leader()
    keys = ["zk_learners", "zk_synced_followers", "zk_synced_observers", "zk_quorum_size"]
    wait_for(lambda: list(map(leader.mntr().get, keys)) == ["3", "2", "1", "3"], "synced learners")
    assert "Proposal sizes last/min/max" in leader.srvr()
    assert ensemble.observers[0].mntr()["zk_server_state"] == "observer"
    follower = ensemble.followers()[0]
    assert follower.mntr()["zk_peer_state"] == "following - broadcast"
    session = follower.connect().session.id
    assert f"Global Sessions(1):\n{session:#x}\t120000ms\n" in follower.word("dump")
    assert re.search(
        f"Session Sets .1./.1.:\n1 expire at .*:\n\t{session:#x}\n", leader.word("dump")
    )


def test_a_member_without_a_quorum_is_ok_but_not_serving(lab):
    member = lab.ensemble().members[0].launch()
    member.wait_for_log("listening on")
    assert [member.word(word) for word in ("ruok", "isro")] == ["imok", "null"]
    assert member.word("srvr") == "This ZooKeeper instance is not currently serving requests\n"
    assert member.stop() == 0


def test_a_taken_election_port_exits_14(lab):
    ensemble = lab.ensemble()
    with socket.create_server((HOST, ensemble.election_ports[0])):
        assert ensemble.members[0].launch().wait_for_exit() == 14
    assert str(ensemble.election_ports[0]) in ensemble.members[0].log()


def test_hash_lists_the_digests_that_zookeeper_does(lab):
    ensemble = lab.ensemble([Kind.ZOOKEEPER, PRODUCT, PRODUCT]).start()
    ensemble.members[1].connect().all_ok(ops.create(f"/{n}") for n in range(300))
    java, ours = ensemble.members[:2]
    wait_for(lambda: java.word("hash").count("\n") == 2, "two digests")
    assert ours.word("hash") == java.word("hash")


def test_many_watches_are_listed_whole_and_a_stalled_caller_holds_nobody_up(lab):
    server = lab.server().start()
    paths = [f"/{n:0150}" for n in range(35_000)]
    clients = [server.connect(), server.connect()]
    for client in clients:
        for start in range(0, len(paths), 5000):
            client.ok(ops.set_watches(0, exist=paths[start : start + 5000]))
    server.dial().write(b"wchc")
    assert server.word("wchs") == "2 connections watching 35000 paths\nTotal watches:70000\n"
    sessions = sorted(f"\t{client.session.id:#x}" for client in clients)
    lines = server.word("wchp").splitlines()[:-1]
    assert sorted(lines[::3]) == paths
    assert all(sorted(pair) == sessions for pair in zip(lines[1::3], lines[2::3], strict=True))
    assert sorted(server.word("wchc").split()) == sorted(
        [*paths, *paths, *map(str.strip, sessions)]
    )


@pytest.mark.own_behaviour
@pytest.mark.parametrize("watches", [100_000, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_listing_watches_in_a_loop_harms_no_client_no_heartbeat_and_no_memory(lab, watches):
    def peak_bytes():
        return 1024 * leader.proc_number("VmHWM")

    def listing(fetch):
        def run():
            served = len(replies)
            assert fetch().count("/watched") == watches
            progress.append(len(replies) - served)

        return run

    ensemble = lab.ensemble(config={"ringkeeper.shards": 1})
    for member in ensemble.members:
        web.enable(lab, member)
    leader = ensemble.start().leader()
    holder = leader.connect()
    for start in range(0, watches, 10_000):
        paths = [f"/watched-{n:090}" for n in range(start, start + 10_000)]
        holder.ok(ops.set_watches(0, exist=paths))
    elections = [member.mntr()["zk_looking_count"] for member in ensemble.members]
    client, replies, progress = leader.connect(timeout_ms=5000), [], []
    before = peak_bytes()
    # Callers that never read must not make the server hold their whole replies.
    for _ in range(12):
        leader.dial().write(b"wchc")
    with (
        repeating(lambda: replies.append(client.ok(ops.exists("/")))),
        repeating(listing(lambda: leader.word("wchc"))),
    ):
        listing(lambda: leader.word("wchp"))()
        listing(lambda: web.fetch(leader, "/commands/wchp").body.decode())()
    assert min(progress) > 20
    assert peak_bytes() - before < 112 << 20
    client.ok(ops.create("/still-here", flags=ops.EPHEMERAL))
    assert [member.mntr()["zk_looking_count"] for member in ensemble.members] == elections


def test_zookeeper_starts_on_the_files_that_reconfig_enabled_leaves(lab):
    ensemble = lab.ensemble(config={"reconfigEnabled": "true"}).start()
    member = ensemble.followers()[0]
    wait_for(lambda: "zoo.cfg.dynamic.100000000" in member.config_file.read_text(), "the rewrite")
    assert "server.1=" in (member.home / "zoo.cfg.bak").read_text()
    membership = member.word("conf").split("membership: ")[1]
    for kind in (Kind.ZOOKEEPER, PRODUCT):
        assert member.restart(kind).word("conf").split("membership: ")[1] == membership
