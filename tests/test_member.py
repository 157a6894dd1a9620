"""`ringkeeper member`, and servers that are no members."""

import socket
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory

import pytest

from harness import PRODUCT, Kind, ops, wait_for, web
from harness.commands import report, run
from harness.dynamic_ensemble import DynamicEnsemble
from harness.trees import SUPERUSER
from harness.waiting import WAIT_LIMIT

pytestmark = pytest.mark.own_behaviour

ENABLED = {"reconfigEnabled": "true", "DigestAuthenticationProvider.superDigest": None}


def member(server, *arguments, status=0):
    return run("member", *arguments, "--config", server.config_file, status=status)


def roles(answer):
    return {row["id"]: (row["role"], row["state"]) for row in answer["members"]}


def listed(server, status=0):
    return roles(report("member", "list", "--config", server.config_file, status=status))


def plain_line(cluster, number):
    return cluster.spec(number).replace(":participant", "")


def ready(server):
    return web.fetch(server, "/health/ready")


def test_three_grow_to_five_over_a_change_of_leader_and_shrink_again(lab):
    cluster = DynamicEnsemble(lab, config=ENABLED)
    cluster.start_led_by_3()
    via = cluster[1]
    via.connect().ok(ops.create("/kept"))

    cluster.add()
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(member, via, "add", plain_line(cluster, 4))
        wait_for(lambda: 4 in listed(via, status=None), "server 4 to be listed")
        cluster[3].restart()
        assert not adding.done()
        cluster.launch(4)
        assert "Server 4 is an observer, and in sync" in adding.result().stdout
    assert cluster[4].mode() == "observer"
    member(via, "promote", 4)
    assert cluster[4].mode() == "follower"

    cluster.start(cluster.add())
    member(cluster[5], "add", "--voter", plain_line(cluster, 5))
    cluster[5].connect().ok(ops.get_data("/kept"))
    for again in ("add", plain_line(cluster, 4)), ("promote", 5), ("remove", 9):
        answer = report("member", *again, "--config", via.config_file)
        assert not answer["changed"]
        assert [role for role, _ in roles(answer).values()] == ["voter"] * 5

    leader = answer["leader"]
    member(cluster[leader], "remove", leader)
    rest = [number for number in cluster.servers if number != leader]
    cluster[leader].kill()
    cluster[rest[0]].kill()
    member(cluster[rest[1]], "remove", rest[0])
    assert sorted(listed(cluster[rest[1]])) == rest[1:]
    cluster[rest[2]].connect().ok(ops.create("/kept/on"))


def test_a_change_that_would_lose_the_quorum_is_refused(lab):
    # The frozen follower stays connected, so the leader itself would allow the change.
    cluster = DynamicEnsemble(lab, config={**ENABLED, "syncLimit": 1000})
    cluster.start_led_by_3()
    cluster[2].pause()
    refusal = member(cluster[1], "remove", 1, status=1).stderr
    assert "would lose its quorum" in refusal and "server 2 is stalled" in refusal
    cluster[3].connect().ok(ops.create("/still"))
    assert "Nothing was changed" in member(cluster[1], "remove", 2, "--dry-run").stdout
    assert sorted(listed(cluster[1], status=3)) == [1, 2, 3]


def test_refusals_say_what_to_do(lab):
    cluster = DynamicEnsemble(lab)
    server = web.enable(lab, cluster[3])
    cluster.start_led_by_3()
    taken = cluster.spec(2).replace("server.2", "server.4")
    cluster.add()
    for arguments, status, words in [
        (("add", plain_line(cluster, 4)), 1, "Set reconfigEnabled=true"),
        (("add", taken), 1, "server 2 has one of those addresses"),
        (("add", cluster.spec(4).replace("server.4", "server.2")), 1, "at other addresses"),
        (("add", "server.4=zk4:2888:3888"), 1, "needs a client port"),
        (("promote", 4), 1, "not a member"),
    ]:
        assert words in member(server, *arguments, status=status).stderr
    shell = run("shell", "-s", server.address, "reconfig", "-remove", 1, status=1)
    assert "Set reconfigEnabled=true" in shell.stderr
    assert "standalone" in member(lab.server().start(), "list", status=1).stderr


def test_one_voter_gets_a_second_through_the_admin_port(lab):
    config = {"reconfigEnabled": "true", "standaloneEnabled": "false"}
    cluster = DynamicEnsemble(lab, [PRODUCT], config)
    admin = ["--admin", f"127.0.0.1:{web.port(web.enable(lab, cluster[1]))}"]
    cluster.start(1)
    line = plain_line(cluster, cluster.add())
    assert "--auth" in run("member", "add", line, *admin, status=1).stderr
    shell = run("shell", "-s", cluster[1].address, "reconfig", "-add", line, status=1)
    assert "start the new servers first" in shell.stderr

    admin += ["--auth", f"digest:{SUPERUSER}"]
    run("member", "add", line, "--no-wait", *admin)
    assert "not in sync" in run("member", "promote", 2, "--timeout", 0, *admin, status=1).stderr
    cluster.launch(2)
    answer = report("member", "promote", 2, *admin)
    assert {role for role, _ in roles(answer).values()} == {"voter"}
    cluster.wait_for_modes([1, 2], ["leader", "follower"])


@pytest.mark.long
def test_members_change_under_a_zookeeper_leader(lab):
    cluster = DynamicEnsemble(lab, [PRODUCT, PRODUCT, Kind.ZOOKEEPER], ENABLED)
    cluster.start_led_by_3()
    cluster.launch(cluster.add())
    member(cluster[1], "add", cluster.spec(4))
    member(cluster[1], "remove", 2)
    found = listed(cluster[1])
    assert [number for number in found if found[number][0] == "voter"] == [1, 3, 4]


def test_a_server_that_is_no_member_says_so_and_can_restart(lab):
    cluster = DynamicEnsemble(lab, config=ENABLED)
    cluster.start_led_by_3()
    shell = run("shell", "-s", cluster[1].address, "reconfig", "-remove", 1, status=1)
    assert "`ringkeeper member add`" in shell.stderr and "addauth" in shell.stderr
    joiner = web.enable(lab, cluster[cluster.add()])

    def says_it_is_no_member():
        reply = ready(joiner)
        assert reply.status == 503 and b"not a member" in reply.body
        assert "not a member" in run("status", "-s", joiner.address, status=3).stdout

    def await_notice(words):
        while words not in manager.recv(200).decode():
            pass

    with TemporaryDirectory() as short, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{short}/notify")
        manager.settimeout(WAIT_LIMIT)
        joiner.wrapper = ["env", f"NOTIFY_SOCKET={short}/notify"]
        cluster.start(4)
        await_notice("STATUS=server 4 is not a member")
        says_it_is_no_member()
        joiner.restart()
        says_it_is_no_member()

        member(cluster[3], "add", cluster.spec(4))
        await_notice("STATUS=server 4 is a voter")
        wait_for(lambda: ready(joiner).status == 200, "server 4 to be ready")
        member(cluster[3], "remove", 4)
        await_notice("STATUS=server 4 is not a member")
        says_it_is_no_member()
        joiner.restart()
        says_it_is_no_member()
