"""Stock clients, unmodified."""

import queue
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from kazoo.client import KazooClient, KazooState
from kazoo.exceptions import BadVersionError, NoAuthError, RolledBackError
from kazoo.security import make_digest_acl

from harness import Kind, ops, wait_for
from harness.programs import JAVA, ZOOKEEPER_HOME, classpath, compile_c, java_command
from harness.records import digest_id
from harness.server import spawn
from harness.waiting import WAIT_LIMIT


def tour_through(failure, lab, name, *addresses):
    """What a Java program prints, less its log."""
    output = lab.directory / "tour.out"
    java, *arguments = java_command(name)
    log = f"-Dorg.slf4j.simpleLogger.logFile={lab.directory / 'tour.log'}"
    tour = spawn([java, log, *arguments, *addresses], lab.directory, output)
    try:
        wait_for(lambda: "a restart" in output.read_text() or tour.poll() is not None, name)
        failure()
        assert tour.wait(WAIT_LIMIT) == 0, output.read_text()
    finally:
        tour.kill()
    return output.read_text().splitlines()


def crash(server):
    server.kill()
    server.start()


def test_the_java_client_works_through_a_restart(lab):
    server = lab.server().start()
    assert tour_through(lambda: crash(server), lab, "Tour", server.address) == [
        "SyncConnected None null",
        "one",
        "version 1",
        "SyncConnected NodeDataChanged /java",
        "/java/e0000000000",
        "SyncConnected NodeChildrenChanged /java",
        digest_id("ann:secret"),
        "part 0",
        "part -111",
        "part -2",
        "waiting for a restart",
        "Disconnected None null",
        "SyncConnected None null",
        "mine",
        "[/java/e0000000000]",
        "SyncConnected NodeCreated /java/later",
    ]
    assert server.connect().ok(ops.get_children("/java")) == ["later", "private"]


@pytest.mark.skipif(
    not any(ZOOKEEPER_HOME.glob("lib/curator-*")), reason=f"no Curator jars in {ZOOKEEPER_HOME}/lib"
)
def test_curators_recipes_hold_through_a_leader_change(lab):
    ensemble = lab.ensemble().start()
    leader, follower = ensemble.leader(), ensemble.followers()[0]

    def depose():
        leader.kill()
        ensemble.leader()
        leader.start()

    assert tour_through(depose, lab, "CuratorTour", leader.address, follower.address) == [
        "CONNECTED",
        "CONNECTED",
        "NODE_CREATED /cached",
        "NODE_CREATED /cached/me",
        "waiting for a restart",
        "SUSPENDED RECONNECTED",
        "NODE_CREATED /cached/later",
        "leader holder",
        "rival locks false",
        "NODE_DELETED /cached/me",
        "NODE_CREATED /cached/me",
        "rival locks true",
        "leader rival",
    ]


def test_the_c_client_works(server, tmp_path):
    tour = compile_c("tour", tmp_path, "-lzookeeper_mt", "-pthread")
    output = subprocess.check_output([tour, server.address], text=True, timeout=WAIT_LIMIT)
    assert output.splitlines() == [
        "one at version 0",
        "event 3 /c",
        "bad version",
        "/c/e0000000000",
        "multi -111: 0 -111",
        "2 children, cversion 2",
    ]
    wait_for(lambda: server.connect().ok(ops.get_children("/c")) == ["private"], "the close")


@pytest.mark.parametrize("release", [Kind.ZOOKEEPER, Kind.ZOOKEEPER_38])
def test_zkcli_works(server, root, release):
    script = f"""
        create {root}/a hello
        create -s {root}/a/s-
        get -s {root}/a
        ls -R {root}
        setquota -n 5 {root}/a
        listquota {root}/a
        delete {root}/a
        deleteall {root}/a
        ls {root}
        quit
    """
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
    main = ["org.apache.zookeeper.ZooKeeperMain", "-server", server.address]
    output = subprocess.check_output(
        [*JAVA, quiet, "-cp", classpath(release), *main],
        input="".join(f"{line.strip()}\n" for line in script.strip().splitlines()),
        stderr=subprocess.STDOUT,
        text=True,
        timeout=WAIT_LIMIT,
    )
    lines = output.splitlines()
    assert f"Created {root}/a/s-0000000000" in lines
    assert {"hello", "numChildren = 1", f"{root}/a/s-0000000000", "[]"} <= set(lines)
    assert "count=2,bytes=5" in output
    assert f"Node not empty: {root}/a" in lines


@pytest.fixture
def kazoos(server, root):
    """Four clients, with `root` as their chroot."""
    clients = [KazooClient(server.address + root, timeout=60) for _ in range(4)]
    for client in clients:
        client.start(WAIT_LIMIT)
    yield clients
    for client in clients:
        client.stop()
        client.close()


def together(action, clients):
    pool = ThreadPoolExecutor(len(clients))
    try:
        return list(pool.map(action, clients, timeout=WAIT_LIMIT))
    finally:
        pool.shutdown(wait=False)


def test_kazoo_reads_writes_and_authenticates(kazoos):
    owner, stranger, *_ = kazoos
    assert owner.server_version()[:3] == (3, 9, 5)
    owner.add_auth("digest", "ann:secret")
    owner.create("/private", b"mine", [make_digest_acl("ann", "secret", all=True)])
    assert owner.get("/private")[0] == b"mine"
    with pytest.raises(NoAuthError):
        stranger.get("/private")

    transaction = owner.transaction()
    transaction.create("/never")
    transaction.check("/private", 7)
    assert list(map(type, transaction.commit())) == [RolledBackError, BadVersionError]
    assert stranger.get_children("/") == ["private"]


def test_kazoos_lock_admits_one_at_a_time(kazoos):
    kazoos[0].create("/count", b"0")

    def count(client):
        for _ in range(25):
            with client.Lock("/lock"):
                client.set("/count", b"%d" % (int(client.get("/count")[0]) + 1))

    together(count, kazoos)
    assert kazoos[0].get("/count")[0] == b"100"


def test_kazoos_election_passes_to_the_next_when_a_leaders_session_ends(kazoos):
    leaders = queue.Queue()

    def lead(index):
        leaders.put(index)
        threading.Event().wait()

    elections = [client.Election("/election", str(index)) for index, client in enumerate(kazoos)]
    for index, election in enumerate(elections[:3]):
        threading.Thread(target=election.run, args=(lead, index), daemon=True).start()
        wait_for(lambda n=index: len(elections[3].contenders()) == n + 1, "the candidate")
    for index in range(3):
        assert leaders.get(timeout=WAIT_LIMIT) == index
        assert elections[3].contenders() == ["0", "1", "2"][index:]
        assert leaders.empty()
        kazoos[index].stop()


def test_kazoos_queue_gives_each_item_to_one_consumer(kazoos):
    items = [b"%03d" % index for index in range(60)]
    producer = kazoos[0].Queue("/queue")
    for item in items:
        producer.put(item)
    shares = together(lambda client: list(iter(client.Queue("/queue").get, None)), kazoos)
    assert all(share == sorted(share) for share in shares)
    assert sorted(sum(shares, [])) == items


def test_kazoos_double_barrier_holds_all_until_the_last_arrives(kazoos):
    arrived, finished = [], []

    def meet(client):
        barrier = client.DoubleBarrier("/barrier", len(kazoos))
        arrived.append(client)
        barrier.enter()
        on_entering = len(arrived)
        finished.append(client)
        barrier.leave()
        return on_entering, len(finished)

    assert together(meet, kazoos) == [(4, 4)] * 4


def test_kazoo_keeps_its_session_through_a_restart(lab):
    server = lab.server().start()
    client, states = KazooClient(server.address, timeout=60), queue.Queue()
    client.start(WAIT_LIMIT)
    try:
        client.add_listener(states.put)
        client.create("/e", ephemeral=True)
        server.restart()
        assert states.get(timeout=WAIT_LIMIT) == KazooState.SUSPENDED
        assert states.get(timeout=WAIT_LIMIT) == KazooState.CONNECTED
        assert client.exists("/e").ephemeralOwner == client.client_id[0]
    finally:
        client.stop()
        client.close()
