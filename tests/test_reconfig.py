"""Changing the membership of a running ensemble."""

import contextlib
import itertools
import random
import socket

import pytest

from harness import PRODUCT, Err, EventType, Kind, ops, wait_for
from harness.dynamic_ensemble import DynamicEnsemble
from harness.load import repeating
from harness.ports import HOST
from harness.trees import read_all

CONFIG = "/zookeeper/config"
ENABLED = {"reconfigEnabled": "true"}
THREE_VOTERS = ["leader", "follower", "follower"]
MIXES = {
    "alone": [PRODUCT] * 3,
    "java-follows": [PRODUCT, Kind.ZOOKEEPER, PRODUCT],
    "java-leads": [PRODUCT, PRODUCT, Kind.ZOOKEEPER],
}


def config_of(server):
    """The lines of the config node, or None if the server drops us."""
    with contextlib.suppress(ConnectionError), server.connect() as client:
        return client.all_ok([ops.sync(), ops.get_data(CONFIG)])[1][0].decode().split("\n")


def change(cluster, via, members, /, **arguments):
    """Reconfigures through one server, and waits until all `members` show just that membership."""
    wanted = cluster.spec(*members).split(",")

    def attempt():
        # A change of leader may cost the reply, and a newcomer may not have synced yet.
        with contextlib.suppress(ConnectionError), cluster.as_superuser(via) as client:
            reply = client.call(ops.reconfig(**arguments))
            assert reply.err in (Err.OK, Err.NEW_CONFIG_NO_QUORUM)
            return reply.err == Err.OK
        return shows(via)

    def shows(number):
        return (config_of(cluster[number]) or [])[:-1] == wanted

    wait_for(attempt, f"reconfig({arguments})")
    for number in members:
        wait_for(lambda n=number: shows(n), f"server {number} to show {wanted}")


class Writer:
    """Creates numbered znodes through any server, and remembers which were acknowledged."""

    def __init__(self, cluster):
        self.cluster, self.numbers, self.acknowledged = cluster, itertools.count(), []

    def __call__(self):
        server = random.choice([s for s in list(self.cluster.servers.values()) if s.running()])
        wait_for(lambda: any(s.mode() for s in list(self.cluster.servers.values())), "service")
        with contextlib.suppress(ConnectionError), server.connect() as client:
            for _ in range(5):
                paths = [f"/w{next(self.numbers)}" for _ in range(4)]
                self.acknowledged += client.all_ok(map(ops.create, paths))
            client.ok(ops.close_session())

    def advance(self):
        count = len(self.acknowledged)
        wait_for(lambda: len(self.acknowledged) > count, "writes to go on")


def assert_agree(cluster, numbers, acknowledged=()):
    first, *others = (read_all(cluster[number]) for number in numbers)
    assert set(acknowledged) <= set(first)
    for tree in others:
        # Each member stamps the config node with its own clock.
        assert tree[CONFIG].data == first[CONFIG].data
        assert {**tree, CONFIG: None} == {**first, CONFIG: None}


def set_role(cluster, number, role):
    peer, client = cluster.lines[number].split(";")
    cluster.lines[number] = f"{peer.rpartition(':')[0]}:{role};{client}"


@pytest.mark.parametrize("mix", MIXES)
def test_members_join_change_roles_and_leave_under_load(lab, mix):
    cluster = DynamicEnsemble(lab, MIXES[mix], ENABLED)
    cluster.start_led_by_3()
    writer = Writer(cluster)
    with repeating(writer):
        cluster.add()
        cluster.start(4)
        change(cluster, 1, [1, 2, 3, 4], joining=cluster.spec(4))
        writer.advance()

        for number, role, mode in [(2, "observer", "observer"), (2, "participant", "follower")]:
            set_role(cluster, number, role)
            change(cluster, 1, [1, 2, 3, 4], joining=cluster.spec(number))
            cluster.wait_for_modes([number], [mode])
            writer.advance()

        assert cluster[3].mode() == "leader"
        set_role(cluster, 3, "observer")
        change(cluster, 1, [1, 2, 3, 4], joining=cluster.spec(3))
        cluster.wait_for_modes([1, 2, 3, 4], [*THREE_VOTERS, "observer"])
        writer.advance()

        leader = next(number for number in (1, 2, 4) if cluster[number].mode() == "leader")
        rest = [number for number in (1, 2, 3, 4) if number != leader]
        set_role(cluster, 3, "participant")
        change(cluster, rest[0], rest, members=cluster.spec(*rest))
        cluster.wait_for_modes(rest, THREE_VOTERS)
        writer.advance()
    # A Java successor closes its election links, which must not pass for its death.
    assert mix != "java-follows" or "server 2 is gone" not in cluster[1].log()
    cluster[leader].kill()
    assert_agree(cluster, rest, writer.acknowledged)

    before = config_of(cluster[rest[0]])
    for number in rest:
        cluster[number].kill()
    # Two are a quorum only of the new membership.
    cluster.start(*rest[:2])
    assert config_of(cluster[rest[1]]) == before
    assert_agree(cluster, rest[:2], writer.acknowledged)


def test_a_change_is_shown_to_watchers_and_kept_in_files(lab):
    cluster = DynamicEnsemble(lab, config=ENABLED)
    cluster.start_led_by_3()
    client = cluster.as_superuser(1)
    assert client.ok(ops.get_data(CONFIG, watch=True))[0].endswith(b"version=100000000")

    cluster.add(role="observer")
    reply = client.call(ops.reconfig(joining=cluster.spec(4), from_config=1 << 32))
    lines = cluster.spec(1, 2, 3, 4).split(",")
    assert reply.value[0].decode().split("\n") == [*lines, f"version={reply.zxid:x}"]
    assert reply.value[1].mzxid == reply.zxid
    assert [(event.type, event.path) for event in client.events] == [(EventType.CHANGED, CONFIG)]
    for server in map(cluster.__getitem__, (1, 2, 3)):
        dynamic = server.home / f"zoo.cfg.dynamic.{reply.zxid:x}"
        wait_for(lambda s=server, d=dynamic: f"={d}\n" in s.config_file.read_text(), "zoo.cfg")
        assert dynamic.read_text().split() == lines
        wait_for(lambda s=server: not (s.home / "zoo.cfg.dynamic.next").exists(), "no .next")


@pytest.mark.parametrize("mix", ["alone", "java-leads"])
def test_a_bad_change_is_refused_with_zookeepers_code(lab, mix):
    cluster = DynamicEnsemble(lab, MIXES[mix], ENABLED)
    cluster.start(2, 3)
    absent = cluster.spec(cluster.add(), cluster.add())
    two_addresses = f"{cluster.new_peer_address()}|{cluster.new_peer_address('127.0.0.2')}"
    two_addresses = f"server.3={two_addresses};{cluster[3].address}"
    refusals = [
        (ops.reconfig(leaving="1", from_config=7), Err.BAD_VERSION),
        (ops.reconfig(leaving="1,2"), Err.BAD_ARGUMENTS),
        (ops.reconfig(leaving="one"), Err.MARSHALLING),
        (ops.reconfig(joining="some thing"), Err.BAD_ARGUMENTS),
        (ops.reconfig(joining=f"server.4={cluster.new_peer_address()}"), Err.BAD_ARGUMENTS),
        (ops.reconfig(joining=two_addresses), Err.BAD_ARGUMENTS),
        (ops.reconfig(members=f"{cluster.spec(2)},{two_addresses}"), Err.BAD_ARGUMENTS),
        (ops.reconfig(joining=absent), Err.NEW_CONFIG_NO_QUORUM),
    ]
    client, before = cluster.as_superuser(2), config_of(cluster[2])
    assert [client.call(request).err for request, _ in refusals] == [err for _, err in refusals]
    assert config_of(cluster[2]) == before
    assert cluster[2].connect().call(ops.reconfig(leaving="1")).err == Err.NO_AUTH


@pytest.mark.own_behaviour
def test_changes_sent_together_take_effect_in_turn(lab):
    cluster = DynamicEnsemble(lab, config=ENABLED)
    cluster.start_led_by_3()
    joiners = [cluster.add(role="observer") for _ in range(3)]
    requests = [ops.reconfig(joining=cluster.spec(number)) for number in joiners]
    replies = cluster.as_superuser(1).all_ok(requests)
    assert [data.count(b"server.") for data, _ in replies] == [4, 5, 6]


def test_members_move_to_new_ports(lab):
    cluster = DynamicEnsemble(lab, config=ENABLED)
    cluster.start_led_by_3()
    for number in (1, 3):
        server, port = cluster[number], lab.ports.take()
        old_port, staying = server.port, server.connect()
        peer = cluster.lines[number].split(";")[0]
        cluster.lines[number] = f"{peer};{HOST}:{port}"
        server.port = port
        change(cluster, 2, [1, 2, 3], joining=cluster.spec(number))
        assert f"clientPort={port}\n" in server.word("conf")
        staying.ok(ops.sync())
        server.port = old_port
        with pytest.raises(ConnectionRefusedError):
            server.dial()
        server.port = port

    for number in (1, 3):
        client_address = cluster.lines[number].split(";")[1]
        cluster.lines[number] = f"{cluster.new_peer_address()}:participant;{client_address}"
        change(cluster, 2, [1, 2, 3], joining=cluster.spec(number))
    cluster[2].kill()
    cluster.wait_for_modes([1, 3], ["leader", "follower"])
    cluster[1].restart().connect().ok(ops.create("/after"))


@pytest.mark.own_behaviour
def test_a_client_port_stays_if_the_new_one_is_taken_and_may_change_only_its_host(lab):
    cluster = DynamicEnsemble(lab, config=ENABLED)
    cluster.start(2, 3)
    server, taken = cluster[2], lab.ports.take()
    peer = cluster.lines[2].split(";")[0]
    with socket.create_server((HOST, taken)):
        cluster.lines[2] = f"{peer};{HOST}:{taken}"
        cluster.as_superuser(3).ok(ops.reconfig(joining=cluster.spec(2)))
        server.wait_for_log("cannot move the client port")
    assert f"clientPort={server.port}\n" in server.wait_until_serving().word("conf")

    cluster.lines[2] = f"{peer};127.0.0.2:{server.port}"
    cluster.as_superuser(3).ok(ops.reconfig(joining=cluster.spec(2)))
    server.wait_for_log("listening for clients on 127.0.0.2")
    socket.create_connection(("127.0.0.2", server.port)).close()
    assert server.mode() is None


def test_one_voter_grows_to_three_and_shrinks_to_another(lab):
    cluster = DynamicEnsemble(lab, [PRODUCT], {**ENABLED, "standaloneEnabled": "false"})
    cluster.start(1)
    cluster[1].connect().ok(ops.create("/kept"))
    for members in ([1, 2], [1, 2, 3]):
        newcomer = cluster.add()
        cluster.start(newcomer)
        change(cluster, 1, members, joining=cluster.spec(newcomer))
    change(cluster, 3, [3], leaving="1,2")
    cluster[1].kill()
    cluster[2].kill()
    cluster[3].restart().connect().ok(ops.create("/kept/on"))


def test_a_member_that_missed_a_change_learns_it(lab):
    cluster = DynamicEnsemble(lab, config=ENABLED)
    cluster.start_led_by_3()
    cluster[1].kill()
    cluster.start(cluster.add())
    with cluster.as_superuser(2) as client:
        request = ops.reconfig(joining=cluster.spec(4))
        wait_for(lambda: client.call(request).err == Err.OK, "server 4 to join")
    # The three that are left make a quorum only if server 1 comes to know server 4.
    wait_for(lambda: config_of(cluster[4]) == config_of(cluster[2]), "server 4 to hear of it")
    cluster[3].kill()
    cluster.start(1)
    cluster.wait_for_modes([1, 2, 4], THREE_VOTERS)
    assert_agree(cluster, [1, 2, 4])
