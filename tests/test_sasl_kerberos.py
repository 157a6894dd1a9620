"""Kerberos between the Java client and a server, with a real KDC."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Err, ops, wait_for
from harness.kerberos import REALM
from harness.ports import HOST
from harness.programs import java_command
from harness.records import Reader
from harness.sasl import JAAS_FLAG, give_jaas, jaas_section
from harness.waiting import WAIT_LIMIT

SERVICE = "zookeeper/localhost"


def kerberised(lab, kdc, config=None, principal=SERVICE):
    server = give_jaas(lab.server(config=config), kdc.section("Server", principal))
    kdc.enrol(server)
    return server


@pytest.fixture(scope="module")
def server(module_lab, kdc):
    return kerberised(module_lab, kdc).start()


def java_logins(kdc, sections, logins):
    """`logins` holds an address, a section of the JAAS file and a service principal for each."""
    jaas = kdc.home / "client.conf"
    jaas.write_text("".join(sections))
    java, *rest = java_command("SaslLogin")
    flags = [f"-D{JAAS_FLAG}={jaas}", f"-Djava.security.krb5.conf={kdc.config}"]
    command = [java, *flags, *rest, *map(",".join, logins)]
    return subprocess.check_output(command, text=True, timeout=3 * WAIT_LIMIT).split()


def test_java_clients_get_the_identity_of_their_ticket(lab, kdc, server):
    short = {
        "kerberos.removeHostFromPrincipal": "true",
        "kerberos.removeRealmFromPrincipal": "true",
        "security.auth_to_local": "RULE:[2:$1](rs)s/rs/hbase/ DEFAULT",
        "sessionRequireClientSASLAuth": "true",
    }
    shortening = kerberised(lab, kdc, short).start()
    digest = give_jaas(lab.server(), jaas_section("Server", {"user_zoë": 'pä\\"ß€'})).start()
    kdc.keytab("other/localhost")
    sections = [
        kdc.section("Ann", "ann"),
        kdc.section("Region", "rs/node1"),
        jaas_section("Zoe", {"username": "zoë", "password": 'pä\\"ß€'}),
        jaas_section("Wrong", {"username": "zoë", "password": "guess"}),
    ]
    expected = {
        (server.address, "Ann", SERVICE): f"ann@{REALM}",
        (server.address, "Region", SERVICE): f"rs/node1@{REALM}",
        (shortening.address, "Ann", SERVICE): "ann",
        (shortening.address, "Region", SERVICE): "hbase",
        (digest.address, "Zoe", SERVICE): "zoë",
        (server.address, "Ann", "other/localhost"): "refused",
        (server.address, "Zoe", SERVICE): "refused",
        (digest.address, "Ann", SERVICE): "refused",
        (digest.address, "Wrong", SERVICE): "refused",
    }
    assert java_logins(kdc, sections, expected) == list(expected.values())


def recorded_tokens(kdc, server, section):
    """The tokens with which the Java client logs in."""

    def relay(listener):
        client, _ = listener.accept()
        upstream, tokens = server.dial(), []
        with client, client.makefile("rb") as frames:
            while prefix := frames.read(4):
                frame = frames.read(int.from_bytes(prefix))
                if frame[4:8] == (102).to_bytes(4):
                    tokens.append(Reader(frame[8:]).buffer() or b"")
                upstream.write(prefix + frame)
                reply = upstream.read_frame()
                client.sendall(len(reply).to_bytes(4) + reply)
        return tokens

    with socket.create_server((HOST, 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(3 * WAIT_LIMIT)
        tokens = pool.submit(relay, listener)
        address = f"{HOST}:{listener.getsockname()[1]}"
        assert java_logins(kdc, [section], [(address, "Ann", SERVICE)]) == [f"ann@{REALM}"]
        return tokens.result()


@pytest.mark.own_behaviour
def test_replayed_forged_and_expired_tickets_are_refused(lab, kdc, server):
    ticket, _ = recorded_tokens(kdc, server, kdc.section("Ann", "ann"))

    def assert_refused(server, token, reason):
        client, before = server.connect(), server.log().count(reason)
        assert client.call(ops.sasl(token)).err == Err.AUTH_FAILED
        assert client.read_to_end() == b""
        wait_for(lambda: server.log().count(reason) > before, reason)

    assert_refused(server, ticket, "Request is a replay")
    assert_refused(server, ticket[:-1] + bytes([ticket[-1] ^ 1]), "integrity check failed")
    assert_refused(server, b"no ticket", "begins with a ticket")

    # Another member has no record of the ticket. Only a principal of its own protects it, since the
    # Java client asks for no mutual authentication, and so signs nothing that the server chose.
    other = kerberised(lab, kdc, principal=f"zookeeper/{HOST}").start()
    assert_refused(other, ticket, "SASL failed: Kerberos says")

    later = kerberised(lab, kdc)
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    later.wrapper += [f"LD_PRELOAD={library}", "FAKETIME=+2d", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
    assert_refused(later.start(), ticket, "Ticket expired")


@pytest.mark.own_behaviour
@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("zookeeper/localhost@", "zookeeper/elsewhere@", "No key table entry found"),
        (".keytab", ".gone", "No such file"),
        ('useKeyTab="true"', "", "needs useKeyTab=true"),
    ],
)
def test_an_unusable_keytab_stops_the_start(lab, kdc, old, new, reason):
    server = give_jaas(kerberised(lab, kdc), kdc.section("Server", SERVICE).replace(old, new))
    assert server.launch().wait_for_exit() == 2
    assert reason in server.log()
