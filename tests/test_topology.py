"""Groups and weights, several addresses, observer masters, and a leader without clients."""

import pytest

from harness import PRODUCT, Closed, Err, EventType, Kind, ops, wait_for
from harness.dynamic_ensemble import DynamicEnsemble
from harness.trees import read_all

GROUPS = {"group.1": "1:2:3", "group.2": "4", "group.3": "5", "weight.1": 3}


def test_a_quorum_is_most_of_the_weight_in_most_groups(lab):
    cluster = DynamicEnsemble(lab, [PRODUCT] * 5, {**GROUPS, "reconfigEnabled": "true"})
    cluster.start(1, 4)
    client = cluster.as_superuser(1)
    client.ok(ops.create("/by-two-of-five"))
    assert b"group.1=1:2:3\n" in client.ok(ops.get_data("/zookeeper/config"))[0]
    assert client.call(ops.reconfig(leaving="2")).err == Err.BAD_ARGUMENTS

    # Server 5 takes part once, as an empty member could not make up a quorum later.
    cluster.start(2, 3, 5)
    cluster[5].kill()
    cluster[1].kill()
    cluster.wait_for_modes([2, 3, 4], ["", "", ""])
    cluster.start(5)
    cluster[5].connect().ok(ops.create("/by-two-of-five/and-again"))


def test_zookeeper_counts_the_same_groups(lab):
    cluster = DynamicEnsemble(lab, [PRODUCT, PRODUCT, PRODUCT, Kind.ZOOKEEPER, PRODUCT], GROUPS)
    cluster.start(1, 4)
    cluster[1].connect().ok(ops.create("/a"))
    ours, theirs = (read_all(cluster[number]) for number in (1, 4))
    assert ours["/a"] == theirs["/a"]
    assert ours["/zookeeper/config"].data == theirs["/zookeeper/config"].data


@pytest.mark.parametrize("third", [PRODUCT, Kind.ZOOKEEPER], ids=["alone", "with-java"])
def test_a_peer_is_reached_at_whichever_of_its_addresses_answers(lab, third):
    flags = {"zookeeper.multiAddress.enabled": "true"}
    cluster = DynamicEnsemble(
        lab, [PRODUCT, PRODUCT, third], {"multiAddress.enabled": "true"}, flags
    )
    own = {}
    for number, line in cluster.lines.items():
        # Only the others are told of an address on which nothing listens.
        first, dead, live = (cluster.new_peer_address(f"127.0.0.{n}") for n in (1, 2, 3))
        own[number] = f"{first}|{live};{line.split(';')[1]}"
        cluster.lines[number] = f"{dead}|{live};{line.split(';')[1]}"
    for number, server in cluster.servers.items():
        lines = {**cluster.lines, number: own[number]}
        server.config.update({f"server.{n}": line for n, line in lines.items()})
    for server in [cluster[2].launch(), cluster[3].launch()]:
        server.wait_until_serving()
    cluster[1].start().connect().ok(ops.create("/a"))
    cluster[2].kill()
    cluster[1].restart().connect().ok(ops.create("/a/b"))


@pytest.mark.parametrize(
    ("master", "observer"),
    [
        (PRODUCT, PRODUCT),
        (Kind.ZOOKEEPER, PRODUCT),
        pytest.param(PRODUCT, Kind.ZOOKEEPER, marks=pytest.mark.long),
    ],
    ids=["alone", "java-master", "java-observer"],
)
def test_an_observer_is_fed_by_a_follower(lab, master, observer):
    # All share one host, so only the follower and the observer are given the port.
    cluster, port = DynamicEnsemble(lab, [PRODUCT, master, PRODUCT]), lab.ports.take()
    cluster.add(observer, "observer")
    cluster[2].config["observerMasterPort"] = cluster[4].config["observerMasterPort"] = port
    cluster.start_led_by_3()
    far = cluster[3].connect()
    far.ok(ops.create("/before"))
    cluster.start(4)
    assert cluster[3].mntr()["zk_learners"] == "2"

    near = cluster[4].connect(timeout_ms=3000)
    near.all_ok([ops.create("/e", flags=ops.EPHEMERAL), ops.get_data("/before", watch=True)])
    far.ok(ops.set_data("/before", b"changed"))
    assert [event.type for event in near.take_events()] == [EventType.CHANGED]

    # A silent session that began later shows that the pings of this one reach the leader.
    cluster[4].connect(timeout_ms=3000).ok(ops.create("/silent", flags=ops.EPHEMERAL))
    wait_for(lambda: near.call(ops.exists("/silent")).err == Err.NO_NODE, "an expiry")
    moved = cluster[4].connect(near.session)
    assert moved.ok(ops.exists("/e")).owner == near.session.id

    cluster[4].kill()
    far.ok(ops.create("/missed"))
    cluster.start(4)
    assert read_all(cluster[4])["/missed"] == read_all(cluster[3])["/missed"]


def test_a_leader_that_serves_nobody_still_leads_and_expires_sessions(lab):
    cluster = DynamicEnsemble(lab, config={"leaderServes": "no"})
    for number in (2, 3):
        cluster.launch(number)
    cluster[2].wait_until_serving()
    with pytest.raises(Closed):
        cluster[3].connect()
    cluster[2].connect(timeout_ms=3000).ok(ops.create("/e", flags=ops.EPHEMERAL))
    client = cluster[2].connect()
    wait_for(lambda: client.call(ops.exists("/e")).err == Err.NO_NODE, "an expiry")
