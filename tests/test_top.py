"""`ringkeeper top`, on an ensemble."""

import signal
import termios

import pytest

from harness import Err, ops, wait_for, web
from harness.commands import Terminal, report, run
from harness.load import repeating
from harness.ports import HOST

pytestmark = pytest.mark.own_behaviour

FLAG = "/app/config/flag"
LEAVE_SCREEN = b"\x1b[?25h\x1b[?1049l"


def top(member, *options, status=None):
    return report("top", "--config", member.config_file, *options, status=status)


def top_until(member, condition, *options):
    return wait_for(lambda: condition(seen := top(member, *options)) and seen, "the figures")


def session(client):
    return f"{client.session.id:#x}"


def leak(client):
    paths = [f"/leak/{index}" for index in range(300)]
    client.ok(ops.auth("alice:classified"))
    client.all_ok([ops.create("/leak"), *map(ops.create, paths)])
    client.all_ok(ops.get_children(path, watch=True) for path in paths)
    client.all_ok(ops.create("/leak/lock-", flags=3) for _ in range(40))


def test_one_member_names_the_offenders_on_the_others_through_a_change_of_leader(lab):
    ensemble = lab.ensemble()
    for member in ensemble.members:
        web.enable(lab, member)
    leader = ensemble.start().leader()
    asked, other = ensemble.followers()
    leader_id, other_id = (ensemble.members.index(member) + 1 for member in (leader, other))
    leaker, flooder = other.connect(timeout_ms=40_000), leader.connect()
    leak(leaker)
    flooder.all_ok(map(ops.create, ["/app", "/app/config", FLAG]))

    def has_flood(seen):
        return not seen["without_traffic"] and seen["clients"][0]["session"] == session(flooder)

    with repeating(lambda: flooder.all_ok([ops.get_data(FLAG)] * 100)):
        seen = top_until(asked, has_flood, "--rows", 2)
        text = run("top", "--admin", f"{HOST}:{web.port(asked)}", status=None).stdout
    busy, idle = seen["clients"]
    assert busy["member"] == leader_id and seen["znodes"][0]["path"] == FLAG
    assert (idle["session"], idle["member"]) == (session(leaker), other_id)
    assert idle["address"] == f"{HOST}:{leaker.socket.getsockname()[1]}"
    assert (idle["watches"]["child"], idle["ephemerals"]) == (300, 40)
    assert {leader_id, other_id} <= set(seen["hosts"][0]["members"])
    assert seen["total"]["ephemerals"] == seen["hosts"][0]["ephemerals"] == 40
    [line] = [line for line in text.splitlines() if line.startswith(session(leaker))]
    assert line.split()[-7:] == ["300", "0", "300", "0", "0", "40", "digest:alice"]
    assert FLAG in text and "classified" not in text and "\x1b" not in text

    leader.kill()
    ensemble.leader([asked, other])
    seen = top_until(
        asked, lambda seen: seen["without_traffic"] == [leader_id], "--sort", "ephemerals"
    )
    assert (seen["clients"][0]["session"], seen["clients"][0]["ephemerals"]) == (
        session(leaker),
        40,
    )
    assert (seen["subtrees"][0]["path"], seen["subtrees"][0]["ephemerals"]) == ("/leak", 40)
    assert (
        f"No figures from server {leader_id} ("
        in run("top", "-c", asked.config_file, status=3).stdout
    )


def test_the_runbook_for_a_leak_works_with_what_top_shows(lab):
    asked, other, _ = lab.ensemble().start().members
    here = ["--config", asked.config_file]
    leaker = other.connect(timeout_ms=40_000)
    leak(leaker)

    def first_client():
        options = ["--once", "--by", "client,host,subtree", "--sort", "watches"]
        lines = run("top", *here, *options, status=None).stdout.splitlines()
        return next((line.split() for line in lines if line.startswith("0x")), None)

    session_id, *_, identity = wait_for(first_client, "the leaker")
    run("limit", "set", identity, "--watches", 100, "--ephemerals", 10, *here)
    leaker.ok(ops.sync())
    assert leaker.call(ops.create("/leak/lock-", flags=3)).err == Err.QUOTA_EXCEEDED
    run("kick", session_id, "--end-session", *here)

    def is_freed(seen):
        held = seen["total"]["ephemerals"] + seen["total"]["watches"]["child"]
        return not (held or seen["without_traffic"] or seen["is_counting"])

    top_until(asked, is_freed)
    run("limit", "lift", identity, *here)


def test_names_cannot_control_the_terminal(lab):
    server = lab.server().start()
    client = server.connect()
    client.ok(ops.auth("\x1b]0;title\x07:password"))
    path = "/a\x1b[2J\n\x9b1m\u202e"
    client.ok(ops.add_watch(path, 0))
    text = run("top", "--config", server.config_file).stdout
    assert r"/a\u{1b}[2J\n\u{9b}1m\u{202e}" in text and r"digest:\u{1b}]0;title\u{7}" in text
    assert not set(text + run("top", "-c", server.config_file, "--json").stdout) & set(
        "\x1b\x07\x9b"
    )
    assert top(server, status=0)["znodes"][0]["path"] == path


def test_a_caller_who_may_not_list_is_told_what_to_give(lab):
    server = web.enable(lab, lab.server())
    server.config["admin.serverAddress"] = "0.0.0.0"
    admin = ["top", "--admin", f"{HOST}:{web.port(server.start())}"]
    assert "give --auth" in run(*admin, status=1).stderr
    assert "SESSION" in run(*admin, "--auth", f"digest:{web.SUPER_PASSWORD}").stdout


def test_the_live_view_takes_keys_and_admits_stale_figures(lab):
    server = lab.server().start()
    with Terminal("top", "--config", server.config_file, "--interval", 0.1) as terminal:
        terminal.expect("SUBTREE")
        client = server.connect()
        leak(client)
        terminal.expect("digest:alice")
        terminal.type("w")
        terminal.expect("*WATCHES")
        terminal.type("z")
        terminal.expect("ZNODE")
        terminal.type(" ")
        terminal.expect("PAUSED")
        terminal.type(" ")
        server.stop()
        terminal.expect("STALE for")
        server.start().connect().ok(ops.add_watch("/afterwards", 0))
        terminal.expect("/afterwards")
        terminal.type("q")
        assert terminal.wait() == 0


@pytest.mark.parametrize("ending", ["q", "\x03", signal.SIGTERM])
def test_the_terminal_is_restored(lab, ending):
    server = lab.server().start()
    with Terminal("top", "--config", server.config_file) as terminal:
        terminal.expect("q quit")
        assert not terminal.local_modes() & termios.ECHO
        if isinstance(ending, str):
            terminal.type(ending)
        else:
            terminal.process.send_signal(ending)
        assert terminal.wait() == 0
        assert terminal.raw.endswith(LEAVE_SCREEN)
        assert terminal.local_modes() & termios.ECHO and terminal.local_modes() & termios.ICANON
