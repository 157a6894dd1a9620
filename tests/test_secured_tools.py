"""HTTPS and logins on the admin server, and our own commands over TLS and SASL."""

import json
import os
import subprocess

import pytest

from harness import Acl, Kind, ops, wait_for, web
from harness.kerberos import REALM
from harness.pki import PASSWORD
from harness.ports import HOST
from harness.programs import RINGKEEPER
from harness.records import ALL, READ
from harness.sasl import give_jaas, jaas_section, log_in
from harness.waiting import WAIT_LIMIT

pytestmark = pytest.mark.own_behaviour

USERS = jaas_section("Server", {"user_ann": "${ann.key}", "user_bob": "bob-hunter2"})
CHANGES = ["srst", "crst", "orst", "stmk?traceMask=1", "snapshot", "restore", "hand_over"]


def run(*arguments, **environment):
    command, environment = [RINGKEEPER, *map(str, arguments)], {**os.environ, **environment}
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=WAIT_LIMIT
    )
    output = done.stdout + done.stderr
    assert "hunter" not in output
    return done.returncode, output


def secured(lab, pki, server):
    give_jaas(web.enable(lab, server), USERS).properties["ann.key"] = "ann-hunter2"
    server.config |= {"secureClientPort": lab.ports.take(), "secureClientPortAddress": HOST}
    server.config |= {"admin.forceHttps": "true", "admin.needClientAuth": "true"}
    server.config |= {"admin.rateLimiterIntervalInMS": 0, "ringkeeper.shards": 2}
    server.config |= pki.settings() | pki.settings("ssl.quorum.")
    return server


def address(server):
    return f"{HOST}:{server.config['secureClientPort']}"


def stores(pki):
    return ["--trust-store", pki.ca.certificate, "--key-store", pki.client.pem]


def jaas(pki, user, password=None):
    section = jaas_section("Client", {"username": user, "password": password or f"{user}-hunter2"})
    return ["--jaas", pki.file(".conf", section.encode())]


@pytest.fixture(scope="module")
def server(module_lab, pki):
    """Only ann and one certificate have every permission on its root."""
    server = secured(module_lab, pki, module_lab.server()).start()
    acl = [Acl(ALL, "sasl", "ann"), Acl(ALL, "x509", "CN=admin"), Acl(READ, "world", "anyone")]
    with server.connect() as client:
        log_in(client, "ann", "ann-hunter2")
        client.ok(ops.set_acl("/", acl))
    return server


def test_https_can_demand_a_certificate(server, pki):
    shown = web.fetch(server, "/commands/sysp", tls=pki.context(pki.client))
    assert shown.json()["error"] is None and b"hunter" not in shown.body
    for tls, reason in [
        (None, "does not speak TLS"),
        (pki.context(None), "no certificates"),
        (pki.context(pki.issue("/CN=admin", self_signed=True)), "unknown issuer"),
    ]:
        with pytest.raises(OSError):
            web.fetch(server, "/commands/ruok", tls=tls)
        server.wait_for_log(reason)


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_needs_every_permission_on_the_root(server, pki, change):
    def status(holder, authorization):
        headers = {"Authorization": authorization} if authorization else {}
        return web.fetch(
            server, f"/commands/{change}", headers, "POST", tls=pki.context(holder)
        ).status

    admin = pki.issue("/CN=admin")
    for unproven in None, "sasl", "sasl ann", "sasl YW5u", "super", "world anyone":
        assert status(admin, unproven) == 401
    for unprivileged in "x509", "x509 CN=admin", "ip", "digest ann:ann-hunter2":
        assert status(pki.client, unprivileged) == 403
    assert status(admin, "x509") == (503 if change == "restore" else 200)


def test_a_unified_admin_port_takes_both(lab, pki):
    config = {"admin.portUnification": "true", "ssl.quorum.keyStore.location": pki.server.pem}
    server = web.enable(lab, lab.server(config=config)).start()
    for tls in None, pki.context(None):
        assert web.fetch(server, "/commands/srst", web.SUPER, tls=tls).json()["error"] is None
        assert web.fetch(server, "/commands/srst", {"Authorization": "x509"}, tls=tls).status == 401


def test_the_shell_shows_a_certificate_and_logs_in(server, pki):
    flags = ["--trust-store", pki.ca.certificate, "--key-store", pki.pkcs12(pki.client)]
    flags += ["-s", address(server), *jaas(pki, "ann")]
    status, output = run("shell", *flags, "whoami", RINGKEEPER_KEY_STORE_PASSWORD=PASSWORD)
    assert status == 0 and "sasl: ann" in output and "x509: CN=client,O=Example" in output


def test_the_shell_says_why_it_cannot_connect(server, lab, pki):
    here = ["-s", address(server)]
    stranger = pki.issue("/CN=stranger", self_signed=True)
    for flags, expected, reason in [
        ([*here, "--trust-store", stranger.certificate], 1, "unknown issuer"),
        ([*here, "--trust-store", pki.ca.certificate], 1, "CertificateRequired"),
        ([*here, *stores(pki), *jaas(pki, "ann", "hunter3")], 1, "AuthFailed"),
        (["-s", lab.server().start().address, *jaas(pki, "ann")], 1, "has no SASL"),
        ([*here, "--key-store", pki.client.pem], 2, "--trust-store"),
        ([*here, "--trust-store", pki.pkcs12(pki.ca)], 2, "password is wrong"),
        ([*here, *jaas(pki, "ann"), "--jaas-section", "Other"], 2, 'no section "Other"'),
    ]:
        status, output = run("shell", *flags, "ls", "/")
        assert (status, reason in output) == (expected, True), output

    misnamed = secured(lab, pki, lab.server())
    misnamed.config |= pki.settings(holder=pki.issue("/CN=elsewhere"))
    elsewhere = ["-s", address(misnamed.start()), *stores(pki)]
    assert "does not name" in run("shell", *elsewhere, "ls", "/")[1]
    assert run("shell", *elsewhere, "--no-hostname-verification", "ls", "/")[0] == 0


@pytest.mark.parametrize("size", [10, 300_000])
def test_bench_pipelines_over_tls(server, pki, size):
    shape = f"mixed -c 3 -d 16 --duration 0.3 --warm-up 0 --keys 8 --value-size {size} --json"
    status, output = run(
        "bench", *shape.split(), "-s", address(server), *stores(pki), *jaas(pki, "ann")
    )
    assert status == 0, output
    assert json.JSONDecoder().raw_decode(output)[0]["connections_lost"] == 0


def test_backup_logs_in_by_certificate_or_by_sasl(server, pki, tmp_path):
    url, admin = f"https://{HOST}:{web.port(server)}", pki.issue("/CN=admin").pem
    for number, (flags, expected, text) in enumerate(
        [
            ([*stores(pki)[:3], admin, "--auth", "x509"], 0, "snapshot."),
            ([*stores(pki), *jaas(pki, "ann")], 0, "snapshot."),
            ([*stores(pki), *jaas(pki, "bob")], 1, "403"),
            ([*stores(pki), *jaas(pki, "ann", "hunter3")], 1, "refused"),
            ([], 1, "needs --trust-store"),
        ]
    ):
        status, output = run("backup", "--admin", url, *flags, tmp_path / str(number))
        assert (status, text in output) == (expected, True), output
    plain = run("backup", "--admin", url.replace("https", "http"), *stores(pki), tmp_path)
    assert "does not begin https://" in plain[1]


def test_status_hands_over_by_https(lab, pki):
    ensemble = lab.ensemble()
    servers = ",".join(address(secured(lab, pki, member)) for member in ensemble.members)
    plain = ["-s", ",".join(member.address for member in ensemble.members), "--plain-client-port"]
    for flags in ["-s", servers], plain:
        leader = ensemble.start().leader()
        with leader.connect() as client:
            log_in(client, "ann", "ann-hunter2")
            client.ok(ops.set_acl("/", [Acl(ALL, "sasl", "ann"), Acl(READ, "world", "anyone")]))
        url = f"https://{HOST}:{web.port(leader)}"
        status, output = run(
            "status", *flags, *stores(pki), *jaas(pki, "ann"), "--hand-over", "--admin", url
        )
        assert status == 0, output
        assert ensemble.leader() is not leader


def test_an_ensemble_needs_no_plain_port(lab, pki):
    ensemble = lab.ensemble(config={"sslQuorum": "true"})
    for member in ensemble.members:
        secured(lab, pki, member).config |= {"clientPort": None, "clientPortAddress": None}
        member.launch()
    flags = ["-s", ",".join(map(address, ensemble.members)), *stores(pki)]
    wait_for(lambda: run("status", *flags)[0] == 0, "every member to serve")
    assert run("shell", *flags, "create", "/sealed")[0] == 0
    for member in ensemble.members:
        with pytest.raises(ConnectionRefusedError):
            member.connect()


def test_kerberos_logins_come_from_a_keytab_or_a_ticket_cache(lab, pki, kdc, tmp_path):
    server = give_jaas(web.enable(lab, lab.server()), kdc.section("Server", f"zookeeper/{HOST}"))
    kdc.enrol(server)
    server.start()
    cached = {"useTicketCache": "true", "ticketCache": kdc.kinit("bob")}
    sections = kdc.section("Client", "ann") + jaas_section("Cached", cached, "x.Krb5LoginModule")
    login = ["--jaas", pki.file(".conf", sections.encode())]
    shell = ["shell", "-s", server.address, *login]
    assert (
        f"sasl: bob@{REALM}"
        in run(*shell, "--jaas-section", "Cached", "whoami", **kdc.environment)[1]
    )
    assert run(*shell, "--server-principal", "other/_HOST", "whoami", **kdc.environment)[0] == 1
    assert run(*shell, "setAcl", "/", f"sasl:ann@{REALM}:cdrwa", **kdc.environment)[0] == 0
    backup = ["backup", "--admin", f"{HOST}:{web.port(server)}", tmp_path / "backups"]
    assert "403" in run(*backup, *login, "--jaas-section", "Cached", **kdc.environment)[1]
    assert run(*backup, *login, **kdc.environment)[0] == 0


def test_the_shell_logs_in_to_zookeeper_over_tls(lab, pki):
    java = secured(lab, pki, lab.server(Kind.ZOOKEEPER))
    netty = "org.apache.zookeeper.server.NettyServerCnxnFactory"
    java.config |= {"admin.enableServer": "false", "serverCnxnFactory": netty}
    status, output = run(
        "shell", "-s", address(java.start()), *stores(pki), *jaas(pki, "ann"), "whoami"
    )
    assert status == 0 and "sasl: ann" in output and "x509: CN=client,O=Example" in output
