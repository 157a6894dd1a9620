"""`ringkeeper reload` and SIGHUP."""

import json
import re
import signal

import pytest

from harness import Err, ops, wait_for, web
from harness.commands import report, run
from harness.load import assert_replicates, churn
from harness.pki import AUTHORITY, FOR_HOST, PASSWORD, TlsClient
from harness.ports import HOST
from harness.prometheus import scrape
from harness.sasl import give_jaas, jaas_section, log_in

pytestmark = pytest.mark.own_behaviour


def edit(server, changes):
    lines = (line.split("=", 1) for line in server.config_file.read_text().splitlines())
    keys = dict(lines) | changes
    server.config_file.write_text("".join(f"{k}={v}\n" for k, v in keys.items() if v is not None))


def reload(server, status=0):
    return report("reload", "--config", server.config_file, status=status)


def test_limits_and_the_whitelist_change_on_every_member_and_cost_no_connection(lab):
    ensemble = lab.ensemble(config={"4lw.commands.whitelist": "srvr"}).start()
    clients = [member.connect() for member in ensemble.members]
    changes = {"4lw.commands.whitelist": "conf", "maxClientCnxns": 3, "maxSessionTimeout": 50_000}
    for member in ensemble.members:
        edit(member, changes)
        assert reload(member) == {"applied": sorted(changes), "needs_restart": []}
        assert "maxClientCnxns=3\n" in member.word("conf")
    for member, client in zip(ensemble.members, clients, strict=True):
        assert [member.connect().session.timeout_ms for _ in range(2)] == [50_000] * 2
        with pytest.raises(OSError):
            member.connect()
        client.ok(ops.create(f"/{member.port}"))
        assert reload(member)["applied"] == []


def test_a_bad_file_changes_nothing_and_other_keys_are_named_until_the_restart(lab):
    server = lab.server().start()
    edit(server, {"maxClientCnxns": 7, "tickTime": "soon"})
    assert "tickTime" in run("reload", "--config", server.config_file, status=1).stderr
    assert "maxClientCnxns=0\n" in server.word("conf")

    edit(server, {"tickTime": 200, "maxCnxns": "2k"})
    assert "maxCnxns" in run("reload", "--config", server.config_file, status=1).stderr

    edit(server, {"maxCnxns": None, "tickTime": 300, "ssl.keyStore.password": "hunter2"})
    edit(server, {"maxClientCnxn": 9})
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("only after a restart: tickTime; changed, but ignored")
    assert "tickTime=200\nmaxClientCnxns=7\n" in server.word("conf")
    ignored = ["maxClientCnxn", "ssl.keyStore.password"]
    assert reload(server, 3) == {"applied": [], "needs_restart": ["tickTime"], "ignored": ignored}
    assert "hunter2" not in server.log()


def test_purging_can_be_switched_on(lab):
    server = lab.server(config={"snapCount": 20}).start()
    roots = (f"/{n}" for n in range(1000))
    wait_for(lambda: churn(server, next(roots), 2) or len(server.snapshots()) > 6, "snapshots")
    edit(server, {"autopurge.purgeInterval": "1s", "autopurge.snapRetainCount": 4})
    reload(server)
    wait_for(lambda: len(server.snapshots()) == 4, "the purge")


def test_passwords_change_for_clients_and_between_members(lab):
    switches = (f"quorum.auth.{key}Sasl" for key in ("enable", "learnerRequire", "serverRequire"))
    ensemble = lab.ensemble(config=dict.fromkeys(switches, "true"))

    def set_passwords(password):
        for member in ensemble.members:
            give_jaas(
                member,
                jaas_section("Server", {"user_ann": password}),
                jaas_section("QuorumServer", {"user_peer": password}),
                jaas_section("QuorumLearner", {"username": "peer", "password": password}),
            )

    set_passwords("old")
    leader = ensemble.start().leader()
    set_passwords("new")
    for member in ensemble.members:
        reload(member)
        assert log_in(member.connect(), "ann", "new").err == Err.OK
        assert log_in(member.connect(), "ann", "old").err == Err.AUTH_FAILED
    leader.kill()
    ensemble.leader()
    assert_replicates(ensemble.start().members, "/after")


def test_a_server_with_kerberos_outlives_a_reload(lab, kdc):
    server = give_jaas(lab.server(), kdc.section("Server", "zookeeper/localhost"))
    kdc.enrol(server)
    assert reload(server.start()) == {"applied": [], "needs_restart": []}
    give_jaas(server, jaas_section("Server", {"user_ann": "secret"}))
    assert reload(server, status=3)["needs_restart"] == ["the JAAS file"]


def test_a_certificate_is_replaced_unless_it_has_expired(lab, pki):
    keys, port = pki.file(".pem", pki.server.pem.read_bytes()), lab.ports.take()
    secure = {"secureClientPort": port, "secureClientPortAddress": "127.0.0.1"}
    server = lab.server(config={**secure, **pki.settings(), "ssl.keyStore.location": keys}).start()

    def shown_name():
        with TlsClient(port, pki.context(pki.client)).handshake() as client:
            return client.socket.getpeercert()["subject"][0][0][1]

    pki.issue("/CN=stale", [FOR_HOST], issued_in_days=-3).pem.replace(keys)
    edit(server, {"maxClientCnxns": 7})
    assert "expired" in run("reload", "--config", server.config_file, status=1).stderr
    assert shown_name() == "server"
    assert "maxClientCnxns=0\n" in server.word("conf")
    pki.issue("/CN=renewed", [FOR_HOST]).pem.replace(keys)
    reload(server)
    assert shown_name() == "renewed"


def test_the_logs_change_through_the_admin_port_unless_a_file_is_unusable(lab):
    server = web.enable(lab, lab.server(config={"audit.enable": "true"})).start()
    log, audit = server.home / "new.log", server.home / "audit.log"
    ask = ("reload", "--admin", f"{HOST}:{web.port(server)}")
    login = ("--auth", f"digest:{web.SUPER_PASSWORD}")
    changes = {"ringkeeper.logFile": log, "ringkeeper.logFormat": "json", "maxClientCnxns": 7}
    edit(server, changes | {"ringkeeper.auditFile": server.home / "absent/audit.log"})
    assert "--auth" in run(*ask, status=1).stderr
    assert "ringkeeper.auditFile" in run(*ask, *login, status=1).stderr
    server.wait_for_log("nothing was reloaded")
    assert "maxClientCnxns=0\n" in server.word("conf")

    def logged(file, key):
        return [json.loads(line).get(key) for line in file.read_text().split("\n")[:-1]]

    edit(server, {"ringkeeper.auditFile": audit, "ringkeeper.logLevel": "warn"})
    assert len(report(*ask, *login)["applied"]) == 5
    unlogged = server.connect()
    unlogged.ok(ops.create("/a"))
    wait_for(lambda: "/a" in logged(audit, "znode"), "the audit line")
    edit(server, {"ringkeeper.logLevel": None})
    reload(server)
    session = f"{server.connect().session.id:#x}"
    wait_for(lambda: session in logged(log, "session"), "the session's line")
    assert f"{unlogged.session.id:#x}" not in logged(log, "session")


def expiries(server):
    """The subjects that the metric has for each port."""
    prefix = "ringkeeper_certificate_expiry_timestamp_seconds"
    found = [name.split('"') for name in scrape(server) if name.startswith(prefix)]
    return {(labels[1], labels[5]) for labels in found}


def certificate_findings(server, status=0):
    found = report("doctor", "-c", server.config_file, "--skip-data", status=status)["findings"]
    return "".join(f"{f['level']} {f['text']}\n" for f in found if f["topic"] == "certificates")


def test_the_runbook_for_a_new_certificate_costs_no_client_its_connection(lab, pki):
    middle = pki.issue("/CN=middle", [AUTHORITY])
    old = pki.issue("/CN=old", [FOR_HOST], issuer=middle)
    config = {
        "sslQuorum": "true",
        "client.portUnification": "true",
        "admin.portUnification": "true",
    }
    config |= pki.settings(holder=old) | pki.settings("ssl.quorum.", old)
    ensemble = lab.ensemble(config=config)
    for member in ensemble.members:
        web.enable(lab, member)
    ensemble.start()
    clients = [member.connect() for member in ensemble.members]
    ports = "client", "quorum", "admin"
    # The new store has another name and a password. Its root is only in the trust store.
    new = pki.issue("/CN=new", [FOR_HOST], flags=["-days", "90"])
    store = pki.pkcs12(
        new._replace(pem=pki.file(".pem", new.key.read_bytes() + new.certificate.read_bytes()))
    )
    keys = {"keyStore.location": store, "keyStore.password": PASSWORD}
    changes = {prefix + key: keys[key] for prefix in ("ssl.", "ssl.quorum.") for key in keys}

    first = ensemble.members[0]
    assert expiries(first) == {(p, f"CN={n}") for p in ports for n in ("old", "middle", "Root")}
    advice = 'advice the certificate "CN=old" of the quorum port expires in (2 days|47 h)'
    assert re.search(advice, certificate_findings(first))
    for member, client in zip(ensemble.members, clients, strict=True):
        member.config |= changes
        edit(member, changes)
        assert 'in the running server, the certificate "CN=old"' in certificate_findings(member)
        assert reload(member) == {"applied": sorted(changes), "needs_restart": []}
        assert "CN=old" not in certificate_findings(member)
        assert expiries(member) == {(p, f"CN={n}") for p in ports for n in ("new", "Root")}
        client.ok(ops.create(f"/{member.port}"))
    with TlsClient(first.port, pki.context(pki.client)).handshake() as client:
        assert client.socket.getpeercert()["subject"][0][0][1] == "new"
    ensemble.leader().kill()
    assert_replicates(ensemble.start().members, "/after")


def test_a_certificate_that_has_expired_is_a_problem(lab, pki):
    stale = pki.issue("/CN=stale", [FOR_HOST], issued_in_days=-3)
    server = lab.server(config={"client.portUnification": "true", **pki.settings(holder=stale)})
    said = certificate_findings(server.start(), status=3)
    assert 'problem the certificate "CN=stale" of the client port expired on' in said


def test_a_trust_store_stays_in_use_until_the_restart_that_ends_the_checks(lab, pki):
    server = lab.server(config={"client.portUnification": "true", **pki.settings()}).start()
    changes = {"ssl.clientAuth": "none", "ssl.trustStore.location": None}
    edit(server, changes)
    assert reload(server, status=3)["needs_restart"] == sorted(changes)
    with TlsClient(server.port, pki.context(pki.client)).handshake() as client:
        client.ok(ops.exists("/"))
