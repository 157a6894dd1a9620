"""`ringkeeper reload` and SIGHUP."""

import signal

import pytest

from harness import Err, ops, wait_for
from harness.commands import report, run
from harness.load import assert_replicates, churn
from harness.pki import FOR_HOST, TlsClient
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
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("only after a restart: ssl.keyStore.password, tickTime")
    assert "tickTime=200\nmaxClientCnxns=7\n" in server.word("conf")
    assert reload(server, status=3)["needs_restart"] == ["ssl.keyStore.password", "tickTime"]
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
