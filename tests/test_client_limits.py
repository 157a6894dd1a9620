"""`ringkeeper limit` and `ringkeeper kick`."""

import time

import pytest
from kazoo.client import KazooClient

from harness import Closed, Err, Expired, Kind, ops, wait_for, web
from harness.commands import report, run
from harness.ports import HOST
from harness.prometheus import scrape
from harness.records import OPEN

pytestmark = pytest.mark.own_behaviour

RULES = "/zookeeper/ringkeeper"
SLOWED = "ringkeeper_limit_slowed_requests_total"


def operate(member, *arguments, status=0):
    return report(*arguments, "--config", member.config_file, status=status)


def refusal(member, *arguments, status=1):
    return run(*arguments, "--config", member.config_file, status=status).stderr


def ephemeral(path):
    return ops.create(path, flags=ops.EPHEMERAL)


def amy_on(member):
    client = member.connect()
    client.ok(ops.sync())
    client.ok(ops.auth("amy:secret"))
    return client


def is_admitted(member):
    try:
        member.dial().handshake().ok(ops.close_session())
    except Closed:
        return False
    return True


def three(lab, **config):
    ensemble = lab.ensemble(config=config)
    for member in ensemble.members:
        web.enable(lab, member)
    return ensemble


def test_a_limit_holds_on_every_member_through_a_change_of_leader_and_a_restart(lab):
    ensemble = three(lab, snapCount=10)
    leader, (follower,) = ensemble.start_quorum(), ensemble.followers()
    operate(follower, "limit", "set", "digest:amy", "--requests", 20, "--watches", 2)
    limits = operate(leader, "limit", "set", "digest:amy", "--ephemerals", 1, "--bytes", "1M")
    figures = {
        "requests_per_second": 20,
        "bytes_per_second": 1 << 20,
        "watches": 2,
        "ephemerals": 1,
    }
    assert limits == {"limits": [{"subject": "digest:amy", **figures}]}

    def check(member):
        slowed = scrape(member)[SLOWED]
        clients, other = [amy_on(member) for _ in range(3)], member.connect()
        other.all_ok([ops.get_data("/")] * 100)
        assert scrape(member)[SLOWED] == slowed
        watches = [client.call(ops.get_children("/zookeeper", watch=True)) for client in clients]
        assert [reply.err for reply in watches] == [Err.OK, Err.OK, Err.QUOTA_EXCEEDED]
        created = [client.call(ephemeral(f"/{client.session.id}")).err for client in clients]
        assert created == [Err.OK, Err.QUOTA_EXCEEDED, Err.QUOTA_EXCEEDED]
        clients[0].ok(ops.multi(*[ops.check("/")] * 21))
        assert scrape(member)[SLOWED] > slowed
        assert '"digest:amy" is at its limit of watches' in member.last_log()
        for client in clients:
            client.ok(ops.close_session())

    # The third member gets the limit in its first sync.
    for member in ensemble.start().members:
        check(member)
    leader.kill()
    check(ensemble.leader().wait_until_serving())
    for member in ensemble.members:
        if member.running():
            member.stop()
    ensemble.start()
    check(leader)
    assert operate(follower, "limit", "list") == limits
    lifted = operate(follower, "limit", "lift", "digest:amy", "--watches")
    assert lifted["limits"][0] == {"subject": "digest:amy", **figures, "watches": None}
    assert operate(follower, "limit", "lift", "digest:amy") == {"limits": []}
    client = amy_on(leader)
    client.all_ok([ephemeral("/a"), ephemeral("/b")])
    assert sorted(client.ok(ops.get_children("/zookeeper"))) == ["config", "quota"]
    assert "has no such limit" in refusal(leader, "limit", "lift", "digest:amy")


def test_a_client_with_a_long_backlog_keeps_its_connection(lab):
    server = web.enable(lab, lab.server()).start()
    client, states = KazooClient(server.address, timeout=4), []
    client.start()
    client.add_listener(states.append)
    try:
        path = client.create("/" + "long" * 250)
        operate(server, "limit", "set", HOST, "--requests", 2)
        started = time.monotonic()
        # More than the server reads ahead, so the client's pings stay in the socket.
        replies = [client.get_async(path) for _ in range(200)]
        replies[11].get(timeout=60)
        assert time.monotonic() - started > 4
        operate(server, "limit", "lift", HOST)
        assert replies[-1].get(timeout=60)[0] == b""
        assert states == []
    finally:
        client.stop()
        client.close()


def test_a_kick_reaches_a_session_on_any_member(lab):
    ensemble = three(lab).start()
    leader, (follower, other) = ensemble.leader(), ensemble.followers()
    watcher = leader.connect()
    for asked, member in (follower, other), (follower, leader), (leader, other):
        client = member.connect()
        client.ok(ephemeral("/lock"))
        session, port = hex(client.session.id), client.socket.getsockname()[1]
        kicked = operate(asked, "kick", f"{HOST}:{port}")
        where = {"member": ensemble.members.index(member) + 1, "address": f"{HOST}:{port}"}
        assert kicked["connections"] == [{**where, "session": session}]
        assert kicked["sessions_ended"] == 0
        client.read_to_end()
        assert "has no connection" in refusal(asked, "kick", session)
        client = member.connect(client.session)
        kicked = operate(asked, "kick", session, "--end-session")
        counts = "connections_closed", "sessions_ended", "ephemerals_deleted"
        assert [kicked[count] for count in counts] == [1, 1, 1]
        assert watcher.pipeline([ops.sync(), ops.exists("/lock")])[1].err == Err.NO_NODE
        with pytest.raises(Expired):
            member.connect(client.session)
        assert f"there is no session {session}" in refusal(asked, "kick", session)

    watcher.ok(ephemeral("/orphan"))
    leader.kill()
    ensemble.leader()
    for member in follower, other:
        member.wait_until_serving()
    ending = "kick", watcher.session.id, "--end-session", "--config", follower.config_file
    assert run(*ending).stdout == "Closed 0 connections. Ended 1 session, with 1 ephemeral.\n"
    assert other.connect().call(ops.exists("/orphan")).err == Err.NO_NODE


def test_a_ban_holds_on_every_member_until_it_is_lifted_or_runs_out(lab):
    ensemble = three(lab).start()
    leader, (follower, _) = ensemble.leader(), ensemble.followers()
    for member in ensemble.members:
        member.connect().ok(ephemeral(f"/{member.port}"))
    kicked = operate(follower, "kick", "127.0.0.0/8", "--ban", "7d", "--end-session")
    assert (kicked["sessions_ended"], kicked["ephemerals_deleted"]) == (3, 3)
    assert not any(map(is_admitted, ensemble.members))
    leader.restart()
    ensemble.start()
    assert not any(map(is_admitted, ensemble.members))
    assert scrape(leader)["ringkeeper_banned_connections_total"] == 1
    admin = "--admin", f"{HOST}:{web.port(leader)}", "--auth", f"digest:{web.SUPER_PASSWORD}"
    assert report("kick", "--list", *admin) == {"bans": [kicked["ban"]]}
    assert report("kick", "--lift", "127.0.0.0/8", *admin) == {"bans": []}
    wait_for(lambda: all(map(is_admitted, ensemble.members)), "the ban to be lifted")
    operate(follower, "kick", HOST, "--ban", "1s")
    wait_for(lambda: all(map(is_admitted, ensemble.members)), "the ban to run out")
    assert operate(leader, "kick", "--list") == {"bans": []}
    assert "no member has a connection" in refusal(leader, "kick", "10.1.2.3")


def test_under_a_zookeeper_leader_sessions_end_and_its_silence_is_reported(lab):
    ensemble = lab.ensemble([Kind.RINGKEEPER, Kind.RINGKEEPER, Kind.ZOOKEEPER])
    leader = ensemble.start_quorum()
    ours = ensemble.start().members[0]
    client = ours.connect()
    client.ok(ephemeral("/lock"))
    operate(ours, "limit", "set", "/", "--ephemerals", 1)
    assert client.call(ephemeral("/more")).err == Err.QUOTA_EXCEEDED
    assert leader.connect().call(ops.get_children(RULES)).err == Err.NO_AUTH
    kicked = operate(ours, "kick", HOST, "--end-session", status=3)
    assert (kicked["ephemerals_deleted"], kicked["silent_members"]) == (1, [3])


def test_a_local_session_can_be_ended(lab):
    ensemble = three(lab, localSessionsEnabled="true").start()
    asked, member, _ = ensemble.members
    client = member.connect()
    client.disconnect()
    assert operate(asked, "kick", client.session.id, "--end-session")["sessions_ended"] == 1
    with pytest.raises(Expired):
        member.connect(client.session)
    assert "there is no session" in refusal(asked, "kick", client.session.id, "--end-session")


def test_only_the_super_user_reaches_the_rules_and_a_bad_one_is_ignored(lab):
    server = web.enable(lab, lab.server(config={"skipACL": "yes"})).start()
    client = server.connect()
    assert client.call(ops.create(RULES)).err == Err.NO_AUTH
    client.ok(ops.add_watch("/zookeeper", 1))
    operate(server, "limit", "set", "/app", "--watches", 0)
    admin = server.connect()
    admin.ok(ops.auth(web.SUPER_PASSWORD))
    rule = f"{RULES}/{admin.ok(ops.get_children(RULES))[0]}"
    reads = [ops.get_children(RULES), ops.get_data(rule), ops.get_acl(rule)]
    writes = [ops.delete(rule), ops.set_data(rule, b""), ops.set_acl(rule, OPEN)]
    assert {reply.err for reply in client.pipeline(reads + writes)} == {Err.NO_AUTH}
    client.call(ops.multi(ops.delete(rule)))
    assert client.take_events() == []
    admin.ok(ops.create(f"{RULES}/bad", b'{"limit": {"subject": "/", "watches": -1}}'))
    server.wait_for_log(f'ignoring the rule in "{RULES}/bad"')
    assert client.call(ops.exists("/app", watch=True)).err == Err.QUOTA_EXCEEDED
    assert "expected an address" in refusal(server, "limit", "set", "x", "--watches", 1, status=2)
    assert "a ban needs an address" in refusal(server, "kick", "0x1", "--ban", "1m")
    for query in "subject=/a", "subject=/a&requests=0", "subject=/a&watches=1&request=5":
        assert web.fetch(server, f"/commands/set_limit?{query}", web.SUPER, "POST").status == 400


@pytest.mark.parametrize("is_enforced", [False, True])
def test_a_hard_quota_that_is_not_enforced_says_so(lab, is_enforced):
    config = {"enforceQuota": str(is_enforced).lower(), "4lw.commands.whitelist": "srvr"}
    server = lab.server(config=config).start()
    script = "create /a\nsetquota -n 5 /a\nsetquota -N 9 /a\n"
    said = run("shell", "--servers", server.address, stdin=script).stderr
    assert said.count("enforceQuota") == (0 if is_enforced else 1)
    server.stop()
    assert ('the hard quota on "/a" is not enforced' in server.log()) != is_enforced
