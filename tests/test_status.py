"""`ringkeeper status`, and handing leadership over."""

import pytest

from harness import Kind, ops, wait_for, web
from harness.commands import report, run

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
