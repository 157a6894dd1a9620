"""Ensembles of ringkeepers: changes of leader, sessions, and members that are slow or cut off."""

import random
import re
import socket
from contextlib import suppress

import pytest

from harness import PRODUCT, Closed, Err, EventType, Expired, Server, ops, wait_for
from harness.history import Workload
from harness.load import LockHolder, churn, repeating
from harness.ports import HOST
from harness.records import buffer, i32, i64, string
from harness.replicas import assert_identical, syncs

pytestmark = [pytest.mark.own_behaviour, pytest.mark.both_drivers]

# Longer than any test, so that nothing is given up for its silence.
PATIENT = {"syncLimit": 3000, "initLimit": 3000}


def epoch(server):
    return int(server.wait_until_serving().srvr()["Zxid"], 16) >> 32


@pytest.fixture(scope="module")
def ensemble(module_lab):
    # Without a fixed secret, a stranger who greets as ZooKeeper does makes every client reconnect.
    secret = module_lab.directory / "secret"
    secret.write_text("0123456789abcdef" * 4)
    config = {**PATIENT, "ringkeeper.sessionSecretFile": secret}
    return module_lab.ensemble(observers=[PRODUCT], config=config).start()


@pytest.mark.parametrize("end", [Server.kill, Server.stop], ids=["kill -9", "SIGTERM"])
@pytest.mark.parametrize(
    ("voters", "observers"), [(3, 1), (5, 0), pytest.param(7, 0, marks=pytest.mark.long)]
)
def test_losing_the_leader_costs_other_servers_clients_nothing(lab, voters, observers, end):
    ensemble = lab.ensemble([PRODUCT] * voters, [PRODUCT] * observers).start()
    leader = ensemble.leader()
    others = [member for member in ensemble.members if member is not leader]
    watchers = [member.connect() for member in others]
    for watcher in watchers:
        assert watcher.call(ops.exists("/later", watch=True)).err == Err.NO_NODE
    with Workload(others) as load:
        load.progress()
        end(leader)
        load.progress()
    assert load.lost_connections() == 0
    load.check(others[0])
    watchers[0].ok(ops.create("/later"))
    for watcher in watchers:
        assert [event[1:] for event in watcher.take_events()] == [(EventType.CREATED, "/later")]
    assert_identical(ensemble.start().members)


@pytest.mark.parametrize("proposed", [True, False], ids=["proposed", "never proposed"])
def test_a_write_in_flight_is_applied_once_whether_or_not_the_old_leader_had_it(lab, proposed):
    ensemble = lab.ensemble(config=PATIENT)
    network = lab.network(ensemble)
    leader = ensemble.start().leader()
    near, far = ensemble.followers()
    client, witness = near.connect(), far.connect()
    client.ok(ops.create("/n"))
    witness.ok(ops.sync())
    if proposed:
        network.cut([leader], [near])
    else:
        network.cut([near], [leader])
    client.send(*(ops.set_data("/n", b"%d" % n) for n in range(20)), ops.get_data("/n"))
    if proposed:
        wait_for(lambda: witness.ok(ops.exists("/n")).version == 20, "the commits")
    leader.kill()
    network.reset([leader])
    assert [client.receive().value.version for _ in range(20)] == list(range(1, 21))
    assert client.receive().value[0] == b"19"
    witness.ok(ops.sync())
    assert witness.ok(ops.exists("/n")).version == 20


def test_without_a_quorum_suspended_clients_get_no_answer_and_are_closed(lab):
    ensemble = lab.ensemble().start()
    leader, (survivor, other) = ensemble.leader(), ensemble.followers()
    client = survivor.connect()
    other.kill()
    leader.kill()
    wait_for(lambda: survivor.mode() is None, "the loss of the quorum")
    with suppress(Closed):
        client.send(ops.ping(), ops.exists("/"))
    assert client.read_to_end() == b""


def test_a_silent_leader_is_given_up_after_the_leader_timeout_and_expires_nobody(lab):
    ensemble = lab.ensemble(config={**PATIENT, "ringkeeper.leaderTimeoutMs": 1000}).start()
    leader, followers = ensemble.leader(), ensemble.followers()
    holder = LockHolder(followers[0], followers)
    with repeating(holder.ping):
        leader.pause()
        # After this the old leader finds the pinging session overdue as well.
        holder.outlast_its_timeout(ensemble.leader(followers))
        leader.resume()
        wait_for(lambda: leader.mode() == "follower", "the old leader to follow")
        assert assert_identical(ensemble.members)[holder.path].stat.owner == holder.session.id


@pytest.mark.parametrize("sync", ["Diff", "Snap"])
def test_a_member_that_has_just_caught_up_leads_and_passes_on_everything(lab, sync):
    ensemble = lab.ensemble(observers=[PRODUCT])
    first, second, successor, stale = ensemble.members
    early = [first, second, stale] + [successor] * (sync == "Diff")
    assert_identical([member.launch() for member in early])
    stale.kill()
    successor.close()
    churn(ensemble.leader(), "/missed", 5)
    assert syncs(successor.start()) == [sync]
    assert_identical(ensemble.voters)
    ensemble.leader().kill()
    assert ensemble.leader() is successor
    # A snapshot leaves the successor no history to send.
    assert syncs(stale.start()) == [sync]
    assert "/missed/4/n4" in assert_identical(ensemble.start().members)


def test_a_deposed_leader_answers_no_sync(lab):
    ensemble = lab.ensemble(config=PATIENT)
    network = lab.network(ensemble)
    leader, followers = ensemble.start().leader(), ensemble.followers()
    client = leader.connect()
    for follower in followers:
        follower.connect().ok(ops.sync())
    # The followers come back, but the leader hears nothing of it.
    network.separate([leader])
    for follower in followers:
        follower.kill()
    for follower in followers:
        follower.launch()
    ensemble.leader(followers).connect().ok(ops.create("/new"))
    assert leader.mode() == "leader"
    assert client.call(ops.exists("/new")).err == Err.NO_NODE
    client.send(ops.sync(), ops.exists("/new"))
    network.heal()
    with suppress(Closed):
        assert [client.receive().err for _ in range(2)] == [Err.OK, Err.OK]
    assert "/new" in assert_identical(ensemble.members)


@pytest.mark.parametrize("lost", ["both ways", "to the leader", "from the leader"])
def test_a_follower_cut_off_from_the_leader_alone_closes_its_clients_and_rejoins(lab, lost):
    ensemble = lab.ensemble(config={"syncLimit": 10})
    network = lab.network(ensemble)
    leader = ensemble.start().leader()
    cut_off, third = ensemble.followers()
    stranded, first_epoch = cut_off.connect(), epoch(leader)
    with Workload([leader, third]) as load:
        if lost != "from the leader":
            network.cut([cut_off], [leader])
        if lost != "to the leader":
            network.cut([leader], [cut_off])
        assert stranded.read_to_end() == b""
        third.connect(stranded.session).ok(ops.create("/moved"))
        load.progress()
        network.heal()
        cut_off.wait_until_serving()
    assert (load.lost_connections(), epoch(leader)) == (0, first_epoch)
    load.check(cut_off)
    assert_identical(ensemble.members)


def test_running_out_of_zxids_begins_a_new_epoch_and_drops_nobody(lab):
    properties = {"zookeeper.testingonly.initialZxid": 2**32 - 250}
    ensemble = lab.ensemble(
        observers=[PRODUCT], config={"maxSessionTimeout": 600_000}, properties=properties
    ).start()
    idle = [member.connect(timeout_ms=600_000) for member in ensemble.members * 25]
    first_epoch = epoch(ensemble.leader())
    with Workload(ensemble.members) as load:
        load.progress(writes=200)
    assert epoch(ensemble.leader()) >= first_epoch + 3
    assert load.lost_connections() == 0
    for client in idle:
        client.ok(ops.ping())
    load.check(ensemble.leader())
    for member in ensemble.members:
        member.kill()
    assert_identical(ensemble.start().members)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_stalled_follower_holds_up_nobody_and_bounded_memory(lab):
    ensemble = lab.ensemble(config={**PATIENT, "forceSync": "no"}).start()
    leader, (stalled, _) = ensemble.leader(), ensemble.followers()
    client = leader.connect()
    stalled.pause()
    for _ in range(500):
        client.ok(ops.set_data("/", bytes(1_000_000)))
    assert leader.proc_number("VmHWM") < 420_000
    leader.wait_for_log("too far behind")
    stalled.resume()
    wait_for(lambda: "by Snap" in stalled.log().partition("following")[2], "a snapshot")
    assert_identical(ensemble.members)


def test_a_majority_with_full_disks_acknowledges_nothing_and_recovers(lab, small_disk):
    ensemble = lab.ensemble(config={"ringkeeper.purgeWhenShort": "false"})
    full = ensemble.members[:2]
    ballasts = [small_disk(member, member.log_dir) for member in full]
    ensemble.start_quorum()
    client, acknowledged = ensemble.start().members[2].connect(), 0
    with pytest.raises(Closed):
        for _ in range(100):
            acknowledged = client.ok(ops.set_data("/", bytes(200_000))).version
    wait_for(lambda: not all(member.running() for member in full), "an exit")
    ensemble.members[2].kill()
    assert any(re.search("No space left|is the disk full", member.log()) for member in full)
    for member, ballast in zip(full, ballasts, strict=True):
        member.close()
        ballast.unlink()
        member.launch()
    assert ensemble.leader().connect().ok(ops.exists("/")).version >= acknowledged > 0
    assert_identical(ensemble.start().members)


def test_a_session_moves_to_any_member_and_its_old_connection_is_closed(ensemble):
    client = ensemble.members[-1].connect()
    client.ok(ops.create("/roaming", flags=ops.EPHEMERAL))
    for member in [*ensemble.members, *reversed(ensemble.members)]:
        old, client = client, member.connect(client.session)
        assert client.session == old.session
        assert client.ok(ops.set_data("/roaming", b"")).owner == client.session.id
        assert old.read_to_end() == b""


def test_a_wrong_password_at_any_member_leaves_the_session_where_it_is(ensemble):
    client = ensemble.members[0].connect()
    for member in ensemble.members:
        with pytest.raises(Expired):
            member.connect(client.session._replace(password=bytes(16)))
    client.ok(ops.set_data("/", b""))


def test_pings_to_any_member_keep_a_session_and_silence_ends_it_everywhere(ensemble):
    def own(member, path, timeout_ms):
        client = member.connect(timeout_ms=timeout_ms)
        client.ok(ops.create(path, flags=ops.EPHEMERAL_SEQUENTIAL))
        return client

    ensemble.leader().connect().all_ok([ops.create("/pinging"), ops.create("/silent")])
    pinging = [own(member, "/pinging/", 2500) for member in ensemble.members]
    silent = [own(member, "/silent/", 3000) for member in ensemble.members]
    wait_for(lambda: not any([c.ok(ops.get_children("/silent")) for c in pinging]), "the expiries")
    assert len(pinging[0].ok(ops.get_children("/pinging"))) == len(pinging)
    for client in silent:
        assert client.read_to_end() == b""
        for member in ensemble.members:
            with pytest.raises(Expired):
                member.connect(client.session)


def test_a_member_that_is_behind_a_client_turns_it_away_until_it_has_caught_up(lab):
    ensemble = lab.ensemble(config=PATIENT)
    network = lab.network(ensemble)
    leader, behind = ensemble.start().leader(), ensemble.followers()[0]
    network.cut([leader], [behind])
    client = leader.connect()
    client.ok(ops.create("/seen"))
    with pytest.raises(Closed):
        behind.connect(client.session, last_zxid=client.last_zxid)
    network.heal()
    behind.connect().ok(ops.sync())
    behind.connect(client.session, last_zxid=client.last_zxid).ok(ops.exists("/seen"))


def packet(kind, zxid=0, data=None, identities=None):
    return i32(kind) + i64(zxid) + buffer(data) + (identities or i32(-1))


def bad_bytes():
    """Bad bytes for a peer port, some of them after a valid greeting."""
    greeting = i64(-65536) + i64(99) + string(f"{HOST}:1")
    observer = packet(16, data=i64(99) + i32(0x10000) + i64(0))
    synced = observer + packet(18, data=i32(0))
    bodies = [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"\x16\x03\x01\x02\x00" + bytes(512),
        b"\xff" * 64,
        bytes(64),
        i32(-2),
        i32(2**31 - 1) + bytes(5000),
        buffer(b"short"),
        packet(1, data=b"", identities=i32(2**31 - 1)),
        packet(1, data=b"", identities=i32(1) + i32(-7)),
        packet(1, data=b"", identities=i32(1) + i32(2**31 - 1)),
        packet(3, zxid=2**63 - 1),
        packet(18, zxid=-(2**63), data=i32(2**31 - 1)),
        packet(11, zxid=2**63 - 1, data=b"abc"),
        *(random.Random(seed).randbytes(200) for seed in range(4)),
    ]
    starts = [b"", i64(-65536) + i64(99), greeting, observer, synced]
    return [start + body for start in starts for body in bodies]


@pytest.mark.parametrize("ports", ["election_ports", "quorum_ports"])
def test_bad_bytes_on_a_peer_port_cost_only_that_connection(ensemble, ports):
    clients = [member.connect() for member in ensemble.members]
    leader = ensemble.leader()
    first_epoch = epoch(leader)
    unread = set(ensemble.quorum_ports) - {ensemble.quorum_ports[ensemble.members.index(leader)]}
    for data in bad_bytes():
        for port in getattr(ensemble, ports):
            with socket.create_connection((HOST, port), 60) as stranger, suppress(ConnectionError):
                stranger.sendall(data)
                with suppress(OSError):
                    stranger.shutdown(socket.SHUT_WR)
                # A member that does not lead keeps a caller of this port waiting, unread.
                while port not in unread and stranger.recv(1 << 16):
                    pass
    for client in clients:
        client.ok(ops.set_data("/", b"still served"))
    assert epoch(ensemble.leader()) == first_epoch
