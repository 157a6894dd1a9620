"""`ringkeeper status`, and handing leadership over."""

import json

import pytest

from harness import Kind, ops, wait_for, web
from harness.commands import report, run, wait_for_trouble
from harness.files import wipe
from harness.ports import HOST

pytestmark = pytest.mark.own_behaviour


def with_client_ports(ensemble):
    """Lets one member tell where the others serve."""
    for member in ensemble.members:
        for number, other in enumerate(ensemble.members, 1):
            member.config[f"server.{number}"] += f";{other.address}"
    return ensemble


def states(status):
    return {row["id"]: row["state"] for row in status["members"]}


def test_one_address_shows_a_mixed_ensemble_as_it_fails(lab):
    kinds = [Kind.RINGKEEPER, Kind.ZOOKEEPER, Kind.RINGKEEPER]
    ensemble = with_client_ports(lab.ensemble(kinds, [Kind.RINGKEEPER]))
    first, java, leader, observer = ensemble.members
    # ZooKeeper's default, with which the members come from /zookeeper/config.
    java.config["4lw.commands.whitelist"] = None
    ensemble.start_quorum()
    ensemble.start()
    client = first.connect()
    client.all_ok([ops.create("/a"), ops.get_data("/a", watch=True)])
    for seed in (first, java):
        status = report("status", "--servers", seed.address)
        assert states(status) == {1: "follower", 2: "follower", 3: "leader", 4: "observer"}
        assert [row["address"] for row in status["members"]] == [m.address for m in lab.servers]
        assert [row["voter"] for row in status["members"]] == [True, True, True, False]
        assert [row["watches"] for row in status["members"]] == [1, None, 0, 0]
    assert status["members"][2]["znodes"] == int(leader.srvr()["Node count"])
    ask = ("status", "--servers", first.address)
    wait_for(lambda: {row["lag"] for row in report(*ask)["members"]} == {0}, "no lag")
    table = run(*ask).stdout.splitlines()
    assert table[0].split()[:3] == ["ID", "ADDRESS", "STATE"]
    assert table[3].split()[:3] == ["3", leader.address, "leader"]

    observer.kill()
    assert states(report(*ask, status=3))[4] == "unreachable"
    leader.kill()
    java.kill()
    wait_for(lambda: not first.mode(), "the quorum to go")
    assert "not serving" in run(*ask, status=4).stdout


def test_a_standalone_server_and_an_absent_one(lab):
    server = lab.server().start()
    assert states(report("status", "--servers", server.address)) == {None: "standalone"}
    server.stop()
    assert states(report("status", "--servers", server.address, status=4)) == {None: "unreachable"}


def test_leadership_goes_to_the_member_that_was_named(lab):
    ensemble = lab.ensemble()
    for member in ensemble.members:
        web.enable(lab, member)
    ensemble.start_quorum()
    ensemble.start()
    first, _, last = ensemble.members
    alone = report("status", "--servers", first.address, status=3)
    assert "add its address to --servers" in alone["notes"][0]

    def hand_over(leader, *to):
        servers = ",".join(member.address for member in ensemble.members)
        admin = (
            "--admin",
            f"127.0.0.1:{web.port(leader)}",
            "--auth",
            f"digest:{web.SUPER_PASSWORD}",
        )
        return ("status", "--servers", servers, *admin, "--hand-over", *to)

    client = first.connect()
    client.ok(ops.create("/mine", flags=ops.EPHEMERAL))
    assert "did not hand over" in run(*hand_over(last, 9), status=1).stderr
    assert "did not hand over" in run(*hand_over(first, 2), status=1).stderr
    assert states(report(*hand_over(last, 1))) == {1: "leader", 2: "follower", 3: "follower"}
    assert first.mode() == "leader"
    assert states(report(*hand_over(first, 1)))[1] == "leader"
    assert states(report(*hand_over(first)))[1] == "follower"
    assert last.connect(client.session).ok(ops.exists("/mine")).owner == client.session.id


def test_servers_that_are_not_one_ensemble_are_a_fault(lab):
    one, other = (with_client_ports(lab.ensemble()).start() for _ in range(2))
    alone, also_alone = lab.server().start(), lab.server().start()
    run("status", "--servers", ",".join(member.address for member in one.members))
    for servers, options, cause in [
        ([alone, also_alone], [], "standalone"),
        ([one.members[0], alone], [], "standalone"),
        ([one.members[0], other.members[0]], [], "in another ensemble"),
        ([one.leader(), other.leader()], ["--given-only"], "each a leader"),
    ]:
        addresses = [server.address for server in servers]
        status = report("status", "--servers", ",".join(addresses), *options, status=3)
        assert cause in status["notes"][0]
        assert {row["address"] for row in status["members"]} >= set(addresses)


@pytest.mark.parametrize("kind", [Kind.RINGKEEPER, Kind.ZOOKEEPER], ids=str)
def test_one_server_under_two_names_is_listed_once(lab, kind):
    server, other = lab.server(kind).start(), lab.server(kind).start()
    names = f"{server.address},localhost:{server.port}"
    assert len(report("status", "--servers", names)["members"]) == 1
    assert len(report("status", "--servers", f"{names},{other.address}", status=3)["members"]) == 2


def test_a_second_ensemble_with_the_same_lines_is_a_fault(lab, namespaces):
    """Each site has its own addresses for the same names."""
    sites = lab.ensemble(), lab.ensemble()
    switch = lab.directory / "nsswitch.conf"
    switch.write_text("hosts: files\n")
    mounts = 'mount --bind "$0" /etc/hosts && mount --bind "$1" /etc/nsswitch.conf && shift'
    ports = f"{lab.ports.take()}:{lab.ports.take()}"
    for number, site in enumerate(sites, 1):
        hosts = lab.directory / f"hosts{number}"
        hosts.write_text("".join(f"127.0.{number}.{n} zk{n}.test\n" for n in (1, 2, 3)))
        for member in site.members:
            member.config |= {f"server.{n}": f"zk{n}.test:{ports}" for n in (1, 2, 3)}
            script = f'{mounts} && exec "$@"'
            member.wrapper = ["unshare", "-Urm", "sh", "-c", script, str(hosts), str(switch)]
        site.start_quorum()
        site.start().members[0].connect().ok(ops.create("/a"))
    one, other = (site.members for site in sites)

    def status(servers, *options, status=3):
        addresses = [server.address for server in servers]
        found = report("status", "--servers", ",".join(addresses), *options, status=status)
        assert {row["address"] for row in found["members"]} == set(addresses)
        return found["notes"]

    assert status(one, status=0) == []
    for servers in [other[0], *one[1:]], [*one, other[0]], [*one, *other]:
        assert "their histories differ" in status(servers)[0]
    assert "their histories differ" in status([one[0], other[1]], "--given-only")[0]
    everyone = ",".join(server.address for server in [*one, *other])
    assert "not one ensemble" in run("status", "-s", everyone, "--hand-over", status=1).stderr


@pytest.mark.parametrize("has_client_ports", [True, False])
def test_the_one_survivor_names_the_missing_members(lab, has_client_ports):
    ensemble = lab.ensemble(config={"4lw.commands.whitelist": None})
    survivor, *others = (with_client_ports(ensemble) if has_client_ports else ensemble).members
    ensemble.start()
    for member in others:
        member.kill()
    wait_for(lambda: not survivor.mode(), "the quorum to go")
    status = report("status", "--servers", survivor.address, status=4)
    assert states(status) == {1: "not serving", 2: "unreachable", 3: "unreachable"}
    assert status["notes"][-1].endswith("missing: member 2, member 3")


def test_with_tls_each_member_is_asked_on_its_tls_port(lab, pki):
    config = {"4lw.commands.whitelist": None, "secureClientPortAddress": HOST, **pki.settings()}
    ensemble = with_client_ports(lab.ensemble(config=config))
    for member in ensemble.members:
        member.config["secureClientPort"] = lab.ports.take()
    secure = [f"{HOST}:{member.config['secureClientPort']}" for member in ensemble.start().members]
    stores = ("--trust-store", pki.ca.certificate, "--key-store", pki.client.pem)
    rows = report("status", "--servers", secure[0], *stores)["members"]
    assert [row["address"] for row in rows] == secure

    plain = ensemble.members[0].address
    for command, status in (["status"], 4), (["shell", "ls", "/"], 1):
        for options, advice in ([secure[0]], "give --trust-store"), ([plain, *stores], "leave out"):
            done = run(command[0], "--servers", *options, *command[1:], status=status)
            assert advice in done.stdout + done.stderr
    assert "key store" in run("shell", "-s", secure[0], *stores[:2], "ls", "/", status=1).stderr


def test_a_hand_over_goes_to_the_leaders_own_admin_port_and_to_no_other(lab):
    ensemble = with_client_ports(lab.ensemble())
    first, second, _ = ensemble.members
    for member in ensemble.members[1:]:
        web.enable(lab, member).config["admin.commandURL"] = "/zk"
    stranger = web.enable(lab, lab.server()).start()
    ensemble.start_quorum()
    ensemble.start()
    ask = ("status", "-s", first.address, "--auth", f"digest:{web.SUPER_PASSWORD}", "--hand-over")
    refused = run(*ask, "--admin", f"{HOST}:{web.port(stranger)}", status=1)
    assert "another server's admin port" in refused.stderr
    assert states(report(*ask, 2))[2] == second.mode() == "leader"
    assert states(report(*ask, 1))[1] == "leader"
    assert "it has no admin port" in run(*ask, status=1).stderr


def test_a_server_that_requires_a_login_lists_its_members_to_no_stranger(lab):
    config = {"enforce.auth.enabled": "true", "enforce.auth.schemes": "digest"}
    ensemble = with_client_ports(lab.ensemble(config={**config, "4lw.commands.whitelist": None}))
    first = ensemble.start().members[0]
    assert "server.2" not in first.word("smry")
    assert "members are unknown" in run("status", "-s", first.address, status=3).stdout
    assert len(report("status", "-s", first.address, "--auth", "digest:a:b")["members"]) == 3


@pytest.mark.parametrize("whitelist", [None, "ruok, stat"])
def test_status_needs_no_whitelist_and_its_words_give_only_what_is_public(lab, whitelist):
    ensemble = with_client_ports(lab.ensemble(config={"4lw.commands.whitelist": whitelist}))
    first, *others = web.start_led_by_3(lab, ensemble).members
    # After DNS rebinding, a caller gets only the public level even on loopback.
    stranger = {"Host": "elsewhere.test"}
    assert web.fetch(first, "/commands/cons", stranger).status == 401

    def words_are_public():
        public = web.fetch(first, "/commands/summary", stranger).json()
        word = json.loads(first.word("smry"))
        trouble = f"Trouble: {public['trouble']}" if public["trouble"] else "No trouble is known."
        assert word.keys() <= public.keys()
        # Each word is a connection, and may still be counted.
        for summary in word, public:
            (summary["serving"] or {}).pop("connections", None)
        return word.items() <= public.items() and first.word("trbl") == f"{trouble}\n"

    client = first.connect()
    client.all_ok([ops.create("/mine", flags=ops.EPHEMERAL), ops.get_data("/mine", watch=True)])
    wait_for(words_are_public, "the words to match the public summary")
    status = report("status", "--servers", first.address)
    assert states(status) == {1: "follower", 2: "follower", 3: "leader"}
    assert ([row["watches"] for row in status["members"]], status["notes"]) == ([1, 0, 0], [])

    for member in ensemble.members:
        member.kill()
    wipe(first)
    others[0].launch()
    wait_for_trouble(first.launch(), "new or was wiped")
    wait_for(words_are_public, "the words to match the public summary")
    status = report("status", "--servers", first.address, status=4)
    assert states(status) == {1: "not serving", 2: "not serving", 3: "unreachable"}
