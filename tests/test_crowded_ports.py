"""Slow and idle callers on every port, and few descriptors."""

import json
import resource
import socket
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path

import pytest

from harness import ops, wait_for, web
from harness.client import Closed
from harness.commands import run
from harness.pki import TlsClient
from harness.ports import HOST
from harness.waiting import WAIT_LIMIT

pytestmark = pytest.mark.own_behaviour

# No idle caller is closed for its own sake while a test runs.
PATIENT = {"nio.sessionlessCnxnTimeout": 600_000, "admin.idleTimeout": 600_000}


@pytest.fixture
def call():
    """Connects to a port or a socket's file, with little room for unread bytes, and sends."""

    def connect(address, request=b""):
        is_port = isinstance(address, int)
        caller = callers.enter_context(socket.socket(socket.AF_INET if is_port else socket.AF_UNIX))
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
        caller.settimeout(WAIT_LIMIT)
        caller.connect((HOST, address) if is_port else str(address))
        caller.sendall(request)
        return caller

    with ExitStack() as callers:
        yield connect


def limited(server, descriptors):
    server.config |= {**PATIENT, "ringkeeper.shards": 2, "preAllocSize": 64}
    server.wrapper = ["prlimit", f"--nofile={descriptors}"]
    return server


def get(path):
    head = f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {web.SUPER['Authorization']}"
    return f"{head}\r\n\r\n".encode()


def response(caller):
    reply = HTTPResponse(caller)
    reply.begin()
    return reply


def assert_probes_are_answered(server):
    assert server.word("ruok") == "imok"
    assert web.fetch(server, "/health/ready").status == 200
    assert b"znode_count" in web.fetch(server, "/metrics").body
    run("status", "--config", server.config_file)


def roll_the_log(server, client):
    before = server.txn_logs()

    def is_rolled():
        client.all_ok([ops.set_data("/", bytes(2000))] * 20)
        return len(server.txn_logs()) > len(before) + 2

    wait_for(is_rolled, "new logs")


def test_stalled_readers_hold_nobody_up_and_get_their_whole_answers(lab, call):
    server = limited(web.enable(lab, lab.server()), 1024).start()
    owner = server.connect()
    paths = [f"/{n:01000}" for n in range(3500)]
    owner.all_ok(ops.create(path, flags=ops.EPHEMERAL) for path in paths)
    control = server.data_dir / "ringkeeper.sock"
    # One after the other, so that they share nothing and outgrow the memory for listings.
    dumps = [response(call(to, get("/commands/dump"))) for to in [web.port(server), control] * 3]
    words = [call(server.port, b"dump") for _ in range(20)]
    assert {word.recv(1) for word in words} == {b"S"}
    snapshot = response(call(web.port(server), get("/commands/snapshot")))

    assert_probes_are_answered(server)
    assert len(web.command(server, "connections")["connections"]) > 1
    assert server.word("dump").count("\t/") == len(paths)
    owner.ok(ops.close_session())
    assert web.command(server, "dump")["session_id_to_ephemeral_paths"] == {}

    for dump in dumps:
        [listed] = json.load(dump)["session_id_to_ephemeral_paths"].values()
        assert sorted(listed) == paths
    assert {word.makefile("rb").read().count(b"\t/") for word in words} == {len(paths)}
    assert snapshot.read() == server.snapshots()[-1].read_bytes()


def test_long_readers_past_their_limit_are_told_so_and_leave_room_for_probes(lab, call):
    server = limited(web.enable(lab, lab.server()), 160).start()
    server.connect().all_ok(ops.create(f"/{n:01000}", flags=ops.EPHEMERAL) for n in range(1500))
    dumps = [response(call(web.port(server), get("/commands/dump"))) for _ in range(4)]
    assert [dump.status for dump in dumps] == [200, 200, 200, 503]
    assert "too many callers" in json.load(dumps[3])["error"]
    words = [call(server.port, b"dump").recv(14) for _ in range(4)]
    assert words == [b"SessionTracker"] * 3 + [b"dump is not ex"]
    assert_probes_are_answered(server)
    assert web.command(server, "stats")["error"] is None


def test_callers_that_leave_many_short_answers_unread_leave_room_for_probes(lab, call):
    server = limited(web.enable(lab, lab.server()), 160).start()
    callers = [call(web.port(server), get("/status/page.css") * 300) for _ in range(8)]
    assert {caller.recv(12) for caller in callers} == {b"HTTP/1.1 200"}
    assert_probes_are_answered(server)


def test_full_ports_leave_descriptors_for_the_log_and_for_probes(lab, pki, call):
    secure = lab.ports.take()
    config = {"secureClientPort": secure, "secureClientPortAddress": HOST, "snapCount": 50}
    config |= {**pki.settings(), "ssl.clientAuth": "none"}
    server = limited(web.enable(lab, lab.server(config=config)), 160).start()
    control = server.data_dir / "ringkeeper.sock"
    for _ in range(40):
        for address, start in (server.port, b"\0"), (secure, b"\x16"), (web.port(server), b"GET"):
            call(address)
            call(address, start)
        call(control)
    # Idle callers keep out no client, and the two client ports have one allowance.
    with TlsClient(secure, pki.context(None)) as first:
        first.handshake()
        clients = []
        with pytest.raises(Closed):
            while True:
                clients.append(server.connect())
        assert f"connections   up to {len(clients) + 1}\n" in server.log()
        with pytest.raises(OSError), TlsClient(secure, pki.context(None)) as refused:
            refused.handshake()
        for _ in range(10):
            call(server.port)
        roll_the_log(server, first)
        assert_probes_are_answered(server)
    assert "Too many open files" not in server.log()


def test_a_write_waits_for_a_descriptor_when_there_is_none(lab):
    server = limited(lab.server(config={"snapCount": 50}), 1024).start()
    client, pid = server.connect(), server.process.pid
    # The spare descriptors are enough when the limit falls to what is open.
    highest = max(int(entry.name) for entry in Path(f"/proc/{pid}/fd").iterdir())
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (highest + 1, 1024))
    roll_the_log(server, client)

    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, 1024))
    before = client.ok(ops.exists("/")).version
    client.send(*[ops.set_data("/", bytes(600))] * 300)
    server.wait_for_log("waiting to open a file")
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (1024, 1024))
    assert [client.receive().value.version - before for _ in range(300)] == [*range(1, 301)]
    assert server.restart().connect().ok(ops.exists("/")).version == before + 300


def test_idle_callers_of_the_peer_ports_keep_no_member_out(lab, call):
    ensemble = lab.ensemble()
    first, second, _ = (limited(member, 200) for member in ensemble.members)
    second.launch().wait_for_log("listening on")
    for port in ensemble.election_ports[1], ensemble.quorum_ports[1]:
        for start in [b"", b"", b"\0"] * 40:
            call(port, start)
    first.start().connect().ok(ops.create("/a"))
    wait_for(lambda: second.mode() == "leader", "the leader")
    assert "Too many open files" not in second.log()
