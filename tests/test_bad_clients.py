"""A faulty client costs only its own connection."""

import random
import re

import pytest

from harness import Acl, Closed, Err, Kind, Reply, ops, wait_for
from harness.records import buffer, i32, string

FRAME_LIMIT = 1_048_575


@pytest.fixture(autouse=True)
def bystander(server):
    clients = [server.connect() for _ in range(3)]
    yield
    for client in clients:
        client.all_ok([ops.set_data("/", b""), ops.exists("/"), ops.close_session()])


def resident_mib(server):
    return server.proc_number("VmRSS") / 1024


def auth_frame(body):
    return buffer(i32(-4) + i32(100) + i32(0) + body)


BAD_FRAMES = {
    "negative length": i32(-5),
    "enormous length": i32(2**31 - 1),
    "empty frame": i32(0),
    "half a header": buffer(b"\0\0\0\1\0"),
}
BAD_AUTH = {
    "negative scheme length": auth_frame(i32(-7)),
    "enormous scheme length": auth_frame(i32(2**31 - 1) + b"digest"),
    "enormous credential length": auth_frame(string("digest") + i32(2**31 - 1)),
}


@pytest.mark.parametrize("name", BAD_FRAMES)
def test_a_bad_first_frame_is_closed_unanswered(server, name):
    client = server.dial()
    client.write(BAD_FRAMES[name])
    assert client.read_to_end() == b""


@pytest.mark.parametrize("name", BAD_FRAMES | BAD_AUTH)
def test_a_bad_frame_ends_the_connection_but_not_the_session(server, name):
    client = server.connect()
    client.write((BAD_FRAMES | BAD_AUTH)[name])
    assert client.read_to_end() == b""
    server.connect(client.session).ok(ops.ping())


@pytest.mark.parametrize(
    "opcode",
    [0, 13, 999, *(pytest.param(code, marks=pytest.mark.own_behaviour) for code in (-10, 20))],
)
def test_an_unknown_or_internal_opcode_is_refused_and_closes(server, root, opcode):
    client = server.connect()
    assert client.call(ops.Request(opcode, string(root))) == Reply(-1, Err.UNIMPLEMENTED, None)
    assert client.read_to_end() == b""
    server.connect(client.session).ok(ops.exists(root))


def test_an_unknown_auth_scheme_is_refused_and_closes(server):
    client = server.connect()
    assert client.call(ops.auth("x", scheme="nonesuch")) == Reply(0, Err.AUTH_FAILED, None)
    assert client.read_to_end() == b""


def test_an_enormous_length_inside_a_request_is_a_marshalling_error(server, root):
    client = server.connect()
    huge = i32(2**31 - 1)
    requests = [ops.Request(4, huge), ops.Request(5, string(root) + huge)]
    assert [client.call(request).err for request in requests] == [Err.MARSHALLING] * 2


def test_the_frame_limit_is_exact(server, root):
    client = server.connect()
    largest = bytes(FRAME_LIMIT - 20 - len(root))
    client.ok(ops.set_data(root, largest))
    with pytest.raises(Closed):
        client.call(ops.set_data(root, largest + b"!"))
    assert server.connect().ok(ops.get_data(root))[0] == largest


def test_jute_maxbuffer_raises_the_frame_limit(lab):
    server = lab.server(properties={"jute.maxbuffer": 5_000_000}).start()
    data = random.Random(1).randbytes(4_000_000)
    server.connect().ok(ops.create("/large", data))
    assert server.restart().connect().ok(ops.get_data("/large"))[0] == data


@pytest.mark.own_behaviour
def test_a_set_watches_past_every_limit_is_logged_with_its_session_and_size(server):
    client = server.connect()
    client.write(i32(1_000_000_000) + i32(-8) + i32(101))
    assert client.read_to_end() == b""
    line = rf"(?m)^(?=.*{client.session.id:x})(?=.*1000000000)"
    wait_for(lambda: re.search(line, server.log()), "the log line")


def test_a_request_may_arrive_a_byte_at_a_time(server, root):
    client, other = server.connect(), server.connect()
    for byte in buffer(i32(1) + i32(9) + string(root)):
        client.write(bytes([byte]))
        other.ok(ops.ping())
    assert client.read_frame()[12:] == i32(0) + string(root)


@pytest.mark.own_behaviour
def test_mangled_requests_are_answered_or_closed(lab):
    server = lab.server(config={"forceSync": "no"}).start()
    chance = random.Random(1)
    samples = [
        ops.create2("/a", b"data"),
        ops.create_ttl("/t", ttl_ms=5),
        ops.set_acl("/a", [Acl(31, "ip", "127.0.0.1/8"), Acl(1, "digest", "a:b")]),
        ops.multi(ops.create("/a/b"), ops.check("/a"), ops.set_data("/a", b""), ops.delete("/a/b")),
        ops.multi_read(ops.get_data("/a"), ops.get_children("/")),
        ops.set_watches2(0, ["/a"], ["/b"], ["/"], ["/c"], ["/d"]),
        ops.add_watch("/a", 1),
        ops.remove_watches("/a", 3),
        ops.reconfig("a", "b", "c"),
        ops.auth("ann:secret"),
    ]
    client = server.connect()
    for _ in range(2000):
        sample = chance.choice(samples)
        body = bytearray(sample.body)
        at = chance.randrange(len(body))
        body[at : at + chance.choice([1, 4, 999])] = chance.choice(
            [b"", chance.randbytes(1), i32(-1), i32(-2), i32(0), i32(2**31 - 1)]
        )
        try:
            client.call(ops.Request(sample.opcode, bytes(body), sample.decode, sample.xid))
        except Closed:
            client = server.connect(client.session)
    assert server.restart().connect().call(ops.ping()).err == Err.OK


@pytest.mark.own_behaviour
def test_hundreds_of_stalled_clients_hold_little_memory(lab):
    server = lab.server().start()
    client = server.connect()
    client.ok(ops.create("/large", bytes(1_000_000)))
    before = resident_mib(server)
    for _ in range(100):
        server.dial()
        promising, deaf = server.connect(), server.connect()
        promising.write(i32(FRAME_LIMIT) + b"the rest never comes")
        deaf.send(*[ops.get_data("/large")] * 100)
    for _ in range(100):
        client.all_ok([ops.set_data("/", b""), ops.exists("/")])
    assert resident_mib(server) - before < 200
    assert len(client.ok(ops.get_data("/large"))[0]) == 1_000_000


def test_a_reader_that_falls_behind_gets_every_reply_in_the_end(server, root):
    slow, other = server.connect(), server.connect()
    other.ok(ops.set_data(root, bytes(500_000)))
    slow.send(*[ops.get_data(root)] * 60)
    for _ in range(100):
        other.ok(ops.ping())
    assert [len(slow.receive().value[0]) for _ in range(60)] == [500_000] * 60


@pytest.mark.own_behaviour
def test_a_ttl_create_without_a_ttl_leaves_a_log_that_zookeeper_loads(lab):
    server = lab.server(config={"extendedTypesEnabled": "true"}).start()
    client = server.connect()
    client.pipeline(ops.create_ttl(f"/{flags}", flags=flags, ttl_ms=-1) for flags in range(7))
    names = client.ok(ops.get_children("/"))
    assert server.restart(Kind.ZOOKEEPER).connect().ok(ops.get_children("/")) == names


@pytest.mark.own_behaviour
def test_a_client_that_sends_without_reading_is_made_to_wait(server, root):
    server.connect().ok(ops.set_data(root, bytes(1000)))
    greedy = server.connect()
    requests = buffer(i32(1) + i32(4) + ops.get_data(root).body) * 10_000
    before = resident_mib(server)
    greedy.socket.settimeout(1)
    with greedy, pytest.raises(TimeoutError):
        for _ in range(1000):
            greedy.socket.sendall(requests)
    assert resident_mib(server) - before < 64


def test_a_socket_that_never_speaks_is_closed(server):
    assert server.dial().read_to_end() == b""


def test_clients_that_vanish_in_mid_request_leave_nothing_behind(lab):
    server = lab.server().start()
    for index in range(60):
        with server.connect() as client:
            client.send(*[ops.exists(f"/{index}", watch=True), ops.set_data("/", b"")] * 20)
            client.write(i32(100) + b"half")

    def leftovers():
        mntr = server.mntr()
        return mntr["zk_num_alive_connections"], mntr["zk_outstanding_requests"]

    wait_for(lambda: leftovers() == ("1", "0"), "only the asking connection to remain")
    wait_for(lambda: server.mntr()["zk_watch_count"] == "0", "the watches to go")
