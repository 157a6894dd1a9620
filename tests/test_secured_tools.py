"""HTTPS and logins on the admin server, and our own commands over TLS and SASL."""

import json
import os
import re
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import Acl, Kind, Lab, ops, wait_for, web
from harness.background import Background
from harness.dynamic_ensemble import DynamicEnsemble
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
REFUSAL = "403 Forbidden|login was refused"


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


class Operator:
    """A follower of three members, and the flags of the one login that may administer them."""

    def __init__(self, lab, pki, login, kdc):
        self.cluster = DynamicEnsemble(lab, config={"reconfigEnabled": "true"})
        for member in self.cluster.servers.values():
            if kdc:
                give_jaas(web.enable(lab, member), kdc.section("Server", f"zookeeper/{HOST}"))
                kdc.enrol(member)
            else:
                secured(lab, pki, member)
        self.cluster.start_led_by_3()
        self.server, self.client = self.cluster[1], self.cluster.as_superuser(1)
        self.env = kdc.environment if kdc else {}
        self.ports = {
            "--admin": f"{'http' if kdc else 'https'}://{HOST}:{web.port(self.server)}",
            "--servers": self.server.address if kdc else address(self.server),
        }
        if kdc:
            self.acl = Acl(ALL, "sasl", f"ann@{REALM}")
            self.login, *self.strangers = (
                ["--jaas", pki.file(".conf", kdc.section("Client", user).encode())]
                for user in ("ann", "bob")
            )
        elif login == "x509":
            self.acl = Acl(ALL, "x509", "CN=admin")
            self.login = [*stores(pki)[:3], pki.issue("/CN=admin").pem, "--auth", "x509"]
            self.strangers = [[*stores(pki), "--auth", "x509"]]
        else:
            self.acl = Acl(ALL, "sasl", "ann")
            self.login, *self.strangers = (
                [*stores(pki), *jaas(pki, *user)] for user in (["ann"], ["bob"], ["ann", "hunter3"])
            )
        self.client.ok(ops.set_acl("/", [self.acl]))

    def flags(self, port="--admin", login=None):
        return [port, self.ports[port], *(login or self.login)]

    def run(self, *arguments, port="--admin"):
        status, output = run(*arguments, *self.flags(port), **self.env)
        assert status == 0, output
        return output

    def create(self, path):
        """Gives the zxid of a new znode that only this login may read."""
        return self.client.call(ops.create(path, b"private", [self.acl])).zxid


@pytest.fixture(scope="module", params=["x509", "digest-md5 over tls", "kerberos"])
def operator(request, tmp_path_factory, driver_config, pki):
    kdc = request.getfixturevalue("kdc") if request.param == "kerberos" else None
    with Lab(tmp_path_factory.mktemp("operator"), driver_config) as lab:
        yield Operator(lab, pki, request.param, kdc)


def test_top_logs_in(operator):
    def top(login):
        # Listings are open to a URL that has a well-formed loopback address.
        url = operator.ports["--admin"].replace(HOST, "127.1")
        principal = ["--server-principal", f"zookeeper/{HOST}"] if operator.env else []
        flags = principal or ["--no-hostname-verification"]
        return run("top", "--admin", url, *login, *flags, **operator.env)

    operator.client.ok(ops.create("/listed", flags=ops.EPHEMERAL))
    status, output = top(operator.login)
    assert status == 0 and f"{operator.client.session.id:#x}" in output, output
    for stranger in operator.strangers:
        status, output = top(stranger)
        assert status == 1 and re.search(REFUSAL, output), output


def test_limit_and_kick_log_in(operator):
    operator.run("limit", "set", "/limited", "--requests", 123)
    assert "123" in operator.run("limit", "list")
    assert "/limited" not in operator.run("limit", "lift", "/limited")
    victim = operator.cluster.as_superuser(2)
    victim.ok(ops.create("/victim", flags=ops.EPHEMERAL))
    operator.run("kick", hex(victim.session.id), "--end-session")
    operator.client.ok(ops.create("/victim"))


def test_member_logs_in(operator):
    line = operator.cluster.spec(operator.cluster.add(role="observer"))
    operator.run("member", "add", "--no-wait", line)
    assert b"server.4=" in operator.client.ok(ops.get_data("/zookeeper/config"))[0]
    operator.run("member", "remove", 4)
    assert "server.4=" not in operator.run("member", "list")


@pytest.mark.parametrize("port", ["--admin", "--servers"])
def test_export_import_and_undelete_log_in(operator, tmp_path, port):
    path, file, server = f"/tree{port}", tmp_path / "tree.jsonl", operator.server
    zxid = operator.create(path)
    operator.run("export", path, file, port=port)
    # A client port gives no history.
    files = ["--from", server.data_dir, "--log-dir", server.log_dir] if port == "--servers" else []
    for command in ["import", file], ["undelete", path, "--as-of", hex(zxid), *files]:
        operator.client.ok(ops.delete(path))
        operator.run(*command, "--yes", port=port)
        assert operator.client.ok(ops.get_data(path))[0] == b"private"
        assert operator.client.ok(ops.get_acl(path))[0] == [operator.acl]
    for stranger in operator.strangers:
        status, output = run("export", path, *operator.flags(port, stranger), **operator.env)
        assert status == 1 and "private" not in output, output


def test_tail_and_a_continuous_backup_log_in_again_after_a_restart(operator, lab):
    folder, flags = lab.directory / "backup", operator.flags()
    with (
        Background(lab, "tail", "/", *flags, env=operator.env) as tail,
        Background(lab, "backup", "--follow", folder, *flags, env=operator.env) as backup,
    ):
        tail.expect("following from")
        wait_for(lambda: list(folder.glob("snapshot.*")), "the first snapshot")
        operator.server.restart()
        operator.client = operator.cluster.as_superuser(1)
        zxid = hex(operator.create("/streamed"))
        tail.expect("create /streamed")
        export = ("export", "/streamed", "--from", folder, "--as-of", zxid)
        wait_for(lambda: run(*export)[0] == 0, "the backup to have the znode")
        assert backup.stop() == 0
    assert "hunter" not in tail.output() + backup.output()


@pytest.mark.parametrize(
    "command",
    [
        "kick --list",
        "limit list",
        "member remove 2",
        "tail /",
        "export /",
        "undelete /gone",
        "backup --follow {folder}",
    ],
)
def test_a_command_whose_login_is_refused_ends_and_says_so(operator, tmp_path, command):
    for stranger in operator.strangers:
        words = command.format(folder=tmp_path).split()
        status, output = run(*words, *operator.flags(login=stranger), **operator.env)
        assert status == 1 and re.search(REFUSAL, output), output


def test_a_continuous_backup_takes_a_server_error_for_no_refusal(lab, pki):
    # A handler without methods answers 501.
    with HTTPServer((HOST, lab.ports.take()), BaseHTTPRequestHandler) as broken:
        flags = ["--admin", f"{HOST}:{broken.server_port}", *jaas(pki, "ann")]
        with Background(lab, "backup", "--follow", lab.directory / "backup", *flags) as backup:
            broken.timeout = 0.1
            wait_for(lambda: broken.handle_request() or "501" in backup.output(), "a complaint")
            assert backup.stop() == 0
