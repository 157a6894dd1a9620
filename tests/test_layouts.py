"""Configuration that is read-only, and ports that follow a name or a reconfig."""

import socket

import pytest

from harness import Acl, ops, wait_for, web
from harness.commands import run
from harness.dynamic_ensemble import DynamicEnsemble
from harness.pki import TlsClient
from harness.ports import HOST
from harness.records import ALL

pytestmark = pytest.mark.own_behaviour

ENABLED = {"reconfigEnabled": "true"}
PROMETHEUS = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider"


def in_namespace(script, *arguments):
    """A wrapper that runs `script` in a mount namespace of the server's own."""
    then = f'{script} && shift {len(arguments)} && exec "$@"'
    return ["unshare", "-Urm", "sh", "-c", then, "sh", *map(str, arguments)]


def is_open(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def members_of(server):
    with server.connect() as client:
        text = client.all_ok([ops.sync(), ops.get_data("/zookeeper/config")])[1][0].decode()
    return [line.partition("=")[0] for line in text.splitlines()[:-1]]


def make_read_only(server, form):
    conf = server.home / "conf"
    conf.mkdir()
    server.config_file = conf / "zoo.cfg"
    if form == "link":
        (server.home / "link").mkdir()
        server.config_file = server.home / "link" / "zoo.cfg"
        server.config_file.symlink_to(conf / "zoo.cfg")
    target = server.config_file if form == "file" else conf
    server.wrapper = in_namespace('mount -o bind,ro "$1" "$1"', target)


def test_a_reconfig_outlives_a_restart_on_read_only_configuration(lab, namespaces):
    cluster = DynamicEnsemble(lab, config=ENABLED)
    for number, form in enumerate(["folder", "file", "link"], 1):
        make_read_only(cluster[number], form)
    cluster.start_led_by_3()
    texts = [server.config_file.read_text() for server in cluster.servers.values()]
    joiner = cluster.add(role="observer")
    port = lab.ports.take()
    cluster.lines[1] = f"{cluster.lines[1].split(';')[0]};{HOST}:{port}"
    cluster.as_superuser(3).ok(ops.reconfig(joining=cluster.spec(1, joiner)))
    cluster[1].port = port
    servers = [cluster[number] for number in (1, 2, 3)]
    for server in servers:
        kept = server.data_dir / "ringkeeper.members"
        wait_for(lambda k=kept: k.exists() and "server.4" in k.read_text(), "the membership")
    for server in servers:
        server.kill()

    cluster.start(1, 2, 3)
    for server, text in zip(servers, texts, strict=True):
        assert members_of(server) == [f"server.{number}" for number in (1, 2, 3, 4)]
        assert server.config_file.read_text() == text
        assert "the members come from" in server.last_log()
        assert not list(server.config_file.parent.glob("*.tmp"))


def test_an_edit_of_read_only_configuration_counts_until_there_is_a_reconfig(lab, namespaces):
    cluster = DynamicEnsemble(lab, config={**ENABLED, "snapCount": 10})
    for server in cluster.servers.values():
        make_read_only(server, "folder")
    cluster.start(2, 3)
    cluster[2].connect().all_ok(ops.create(f"/n{number}") for number in range(50))
    joiner = cluster.add(role="observer")
    for number in (2, 3):
        wait_for(lambda n=number: len(cluster[n].snapshots()) > 1, "a snapshot")
        cluster[number].kill()
        cluster[number].config[f"server.{joiner}"] = cluster.lines[joiner]
    cluster.start(2, 3)
    assert "server.4" in members_of(cluster[2])


def test_every_port_follows_the_members_own_name(lab, namespaces):
    hosts, switch = lab.directory / "hosts", lab.directory / "nsswitch.conf"
    hosts.write_text("")
    switch.write_text("hosts: files\n")
    peer_ports = lab.ports.take(), lab.ports.take()
    config = {"standaloneEnabled": "false", "initLimit": 100, "syncLimit": 50}
    server = lab.server(config={**config, "clientPortAddress": "own.test"})
    server.config["server.1"] = f"own.test:{peer_ports[0]}:{peer_ports[1]}"
    (server.data_dir / "myid").write_text("1")
    mounts = 'mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf'
    server.wrapper = in_namespace(mounts, hosts, switch)
    server.launch().wait_for_log("cannot listen for clients")

    ports = [server.port, *peer_ports]
    for host in "127.0.0.99", HOST:
        hosts.write_text(f"{host} own.test\n")
        wait_for(lambda h=host: all(is_open(h, port) for port in ports), f"the ports on {host}")
    wait_for(lambda: not any(is_open("127.0.0.99", port) for port in ports), "the old to close")
    server.wait_until_serving().connect().ok(ops.create("/a"))


def test_a_name_that_does_not_resolve_ends_a_standalone_server_with_status_1(lab):
    server = lab.server(config={"clientPortAddress": "no..name"})
    assert server.launch().wait_for_exit() == 1
    assert "clientPortAddress must give" in server.log()
    said = run("doctor", "--config", server.config_file, status=3).stdout
    assert "clientPortAddress must give an address of this machine" in said


def test_a_reconfig_puts_a_plain_port_under_tls_and_back(lab, pki):
    cluster = DynamicEnsemble(lab, config={**ENABLED, **pki.settings()})
    cluster.start(2, 3)
    server, peer = cluster[2], cluster.lines[2].split(";")[0]

    def serves_tls():
        try:
            with TlsClient(server.port, pki.context(pki.client)).handshake() as client:
                return client.ok(ops.sync())
        except OSError:
            return None

    cluster.as_superuser(3).ok(ops.reconfig(joining=f"server.2={peer};;{server.address}"))
    wait_for(serves_tls, "TLS")
    assert server.mode() is None
    server.stop()
    server.launch()
    wait_for(serves_tls, "TLS after a restart")
    assert server.mode() is None

    cluster[3].wait_until_serving()
    cluster.as_superuser(3).ok(ops.reconfig(joining=cluster.spec(2)))
    server.wait_until_serving()


def test_metrics_under_tls_need_a_certificate_and_are_not_served_in_the_clear(lab, pki):
    port = lab.ports.take()
    provider = {"className": PROMETHEUS, "httpHost": HOST, "httpsPort": port}
    config = {f"metricsProvider.{key}": value for key, value in provider.items()}
    server = lab.server(config=config | pki.settings("metricsProvider.ssl.")).start()
    assert web.fetch(port, "/metrics", tls=pki.context(pki.client)).status == 200
    for context in None, pki.context(None):
        with pytest.raises(OSError):
            web.fetch(port, "/metrics", tls=context)
    server.wait_for_log(f"https://{HOST}:{port}/metrics")
    assert ":7000/" not in server.log()


def test_behind_a_proxy_the_forwarded_address_is_the_identity(lab):
    config = {"IPAuthenticationProvider.usexforwardedfor": "true"}
    config["ringkeeper.trustRootAcl"] = "true"
    server = web.enable(lab, lab.server(config=config)).start()
    server.connect().ok(ops.set_acl("/", [Acl(ALL, "ip", "10.0.0.1"), Acl(ALL, "ip", HOST)]))

    def status(forwarded):
        headers = {"Authorization": "ip", "X-Forwarded-For": forwarded}
        return web.fetch(server, "/commands/stat_reset", headers, "POST").status

    callers = ["10.0.0.1, 10.0.0.2", "10.0.0.2, 10.0.0.1", "unknown"]
    assert [status(caller) for caller in callers] == [200, 403, 401]
