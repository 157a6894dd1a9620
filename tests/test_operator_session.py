"""The session with the super user's rights, which commands open through the admin port."""

import pytest

from harness import Acl, Client, Closed, ops, wait_for, web
from harness.records import READ

pytestmark = pytest.mark.own_behaviour

NOBODY = [Acl(READ, "ip", "10.0.0.1")]


def upgrade(server, credential=web.SUPER["Authorization"], protocol="zookeeper"):
    """Gives the status, and a client on the same connection."""
    client = Client(web.port(server))
    headers = f"Authorization: {credential}\r\nConnection: upgrade\r\nUpgrade: {protocol}\r\n"
    client.write(f"POST /commands/session HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode())
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        byte = client.socket.recv(1)
        assert byte, head
        head += byte
    return int(head.split()[1]), client


@pytest.mark.both_drivers
def test_it_passes_acls_and_the_limits_on_clients(lab):
    config = {"maxClientCnxns": 1, "enforce.auth.enabled": "true", "enforce.auth.schemes": "digest"}
    server = web.enable(lab, lab.server(config=config)).start()
    status, operator = upgrade(server)
    assert status == 101
    data = bytes(range(256)) * 4000
    operator.handshake().ok(ops.create("/closed", data, NOBODY))
    other = upgrade(server)[1].handshake()
    other.send(*[ops.get_data("/closed")] * 20)
    assert [other.receive().value[0] for _ in range(20)] == [data] * 20
    wait_for(lambda: "super:127.0.0.1 on the admin port" in server.log(), "the session's line")
    operator.ok(ops.close_session())
    with pytest.raises(Closed):
        operator.read_frame()


def test_only_the_privileged_get_one(lab):
    server = web.enable(lab, lab.server()).start()
    assert upgrade(server, "digest some:body")[0] == 403
    assert upgrade(server, "ip")[0] == 403
    assert upgrade(server, protocol="websocket")[0] == 426


def test_a_caller_that_goes_frees_its_connection(lab):
    server = web.enable(lab, lab.server()).start()
    for _ in range(3):
        upgrade(server)[1].handshake().disconnect()
    wait_for(lambda: web.command(server, "connections")["connections"] == [], "no connection")
