"""`ringkeeper shell`, against zkCli's output, from scripts and on a terminal."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Acl, Kind, ops, wait_for
from harness.commands import Terminal, execute, run
from harness.programs import JAVA, classpath
from harness.records import digest_id
from harness.trees import SUPERUSER, SUPERUSER_CONFIG
from harness.waiting import WAIT_LIMIT

pytestmark = pytest.mark.own_behaviour

SETTINGS = {"extendedTypesEnabled": "true", "enforceQuota": "true"}
# zkCli keeps the last `addWatch -m` as its default, so the form without one comes first.
TOUR = f"""\
ls /
create /a hello
create /a
create /a/null
create /a/q "two words"
create /a/r 'it is "so"'
create /a/ü größe
create -s /a/s- x
create -s /a/
create -e /a/e mine
create -e -s /a/es-
create /a/e/child
create -c /a/box
create -t 600000 /a/ttl
create -c -e /a/bad
create -e -t 5 /a/bad
create /missing/child
create /a/bad x nosuch:id:r
get /a
get -s /a
get /a/null
get /a/q
get /a/r
get /a/ü
get -b /a/q
get -x /a/r
get /missing
get a
get /a/
set /a again
set -s /a thrice
set -v 0 /a stale
set -v 2 /a fresh
set -b /a/q AAEC/w==
get -x /a/q
set /missing x
stat /a/e
stat /a/box
stat /a/ttl
stat /missing
ls /a
ls -s /a
create /a/q/deep
ls -R /a
ls /missing
getAllChildrenNumber /a
getEphemerals /a/es
sync /a
getAcl /a
getAcl -s /a
create /secret x digest:{digest_id("amy:pw")}:cdrwa,ip:10.0.0.0/8:r
get /secret
addauth digest amy:pw
sync /
get /secret
getAcl /secret
setAcl -s /secret auth::cra
setAcl -v 0 /secret world:anyone:r
set /secret y
setAcl -R /a/q world:anyone:cdrw
getAcl /a/q/deep
delete /a
delete -v 5 /a/r
delete -v 0 /a/r
delete /a/r
listquota /a
setquota -n 50 /a
listquota /a
setquota -B 100 /a
listquota /a
set /a/null {"x" * 200}
setquota -n 1 /a/q
delquota -n /a
listquota /a
delquota /a
listquota /a
setquota -N 1 /a/q
setquota -n 1 /a
delquota /a/q
ls /zookeeper/quota
config
config -c
printwatches
get -w /a
ls -w /a
stat -w /later
set /a watched
create /a/new
create /later
addWatch /a
delete /a/new
removewatches /a -a
addWatch -m PERSISTENT /later
set /later 1
removewatches /later -p
set /later 2
removewatches /later
get /later true
ls /later true
stat /later true
delete /later 2
deleteall /a
deleteall /a
sync /
ls /
history
redo 104
version-of-nothing
"""


def zkcli(*arguments, stdin=""):
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=off"
    main = ["org.apache.zookeeper.ZooKeeperMain", "-waitforconnection"]
    return execute(*JAVA, quiet, "-cp", classpath(), *main, *arguments, stdin=stdin, status=None)


def shell(server, *arguments, **options):
    return run("shell", "--servers", server.address, *arguments, **options)


def transcript(done):
    """Output, events and errors apart, without times, sessions, greetings and the help."""
    text = re.sub(r"time = \w{3} \w{3} \d\d \d\d:\d\d:\d\d UTC \d{4}", "time", done.stdout)
    text = re.sub(r"Owner = 0x[0-9a-f]{8,}", "Owner", text)
    event = r"WatchedEvent [^\n]*\n"
    events = [line for line in re.findall(event, text) if "type:None" not in line]
    text = re.sub(rf"\nWATCHER::\n|\n{event}", "", text)
    noise = ("Connecting to", "Welcome to", "JLine support", "\t", "Commands:", "ZooKeeper -server")
    out, err = (
        [line for line in stream.splitlines() if not line.startswith(noise)]
        for stream in (text, done.stderr)
    )
    return out, events, err


@pytest.fixture(scope="module")
def zkcli_tour(module_lab):
    server = module_lab.server(config=SETTINGS).start()
    return transcript(zkcli("-server", server.address, stdin=TOUR))


@pytest.mark.parametrize("kind", [Kind.RINGKEEPER, Kind.ZOOKEEPER])
def test_a_tour_of_the_commands_prints_what_zkcli_prints(lab, zkcli_tour, kind):
    server = lab.server(kind, SETTINGS).start()
    out, events, err = transcript(shell(server, stdin=TOUR, status=127))
    assert {"größe", "dataVersion = 2", "[secret, zookeeper]"} <= set(out) and len(events) > 5
    assert out == zkcli_tour[0]
    assert events == zkcli_tour[1]
    assert [line for line in err if "enforceQuota" not in line] == zkcli_tour[2]


def test_the_forms_of_older_releases_work(server, root):
    script = f"""
        create {root}/a one
        set {root}/a two 0
        set {root}/a three 0
        setAcl {root}/a world:anyone:cdrw 0
        get {root}/a watch
        ls2 {root} watch
        rmr {root}/a
        ls {root}
    """
    out, events, err = transcript(shell(server, stdin=script))
    assert out[:2] == ["two", "[a]"] and out[-2:] == ["numChildren = 1", "[]"]
    assert f"version No is not valid : {root}/a" in err
    assert [event.split()[2] for event in events] == [
        "type:NodeDeleted",
        "type:NodeChildrenChanged",
    ]


def test_one_command_prints_only_its_answer_and_sets_the_status(server, root):
    assert shell(server, "create", f"{root}/a", "two  words").stderr == f"Created {root}/a\n"
    assert shell(server, "get", f"{root}/a").stdout == "two  words\n"
    shell(server, "set", f"{root}/a", "-1")
    old_style = run("shell", "-server", server.address + root, "-timeout", 5000, "get", "/a")
    assert old_style.stdout == "-1\n"
    assert shell(server, "--chroot", root, "ls", "-R", "/").stdout == "/\n/a\n"
    assert shell(server, "whoami", env={"RINGKEEPER_AUTH": "digest:amy:pw"}).stdout.count("amy")
    assert shell(server, "get", "/none", status=1).stderr == "Node does not exist: /none\n"
    assert "get [-s]" in shell(server, "get", status=1).stderr
    assert "Command not found" in shell(server, "gte", "/", status=127).stderr
    assert "unknown option" in shell(server, "-nope", status=2).stderr


def test_an_absent_server_is_named(lab):
    stopped = lab.server()
    assert f"Cannot connect to {stopped.address}" in shell(stopped, "ls", "/", status=1).stderr


def test_a_server_that_is_not_yet_serving_is_tried_again(lab):
    stand_in = lab.server()
    with (
        socket.create_server(("127.0.0.1", stand_in.port)) as listener,
        ThreadPoolExecutor() as pool,
    ):
        listener.settimeout(WAIT_LIMIT)
        done = pool.submit(shell, stand_in, "ls", "/", status=1)
        for _ in range(2):
            listener.accept()[0].close()
        listener.close()
        assert "Cannot connect" in done.result().stderr


def test_a_script_saved_on_windows_runs(server, root):
    script = f"\ufeff# Set up\r\n\r\ncreate {root}/a x \r\n\tget {root}/a\rquit\rls /"
    assert shell(server, stdin=script).stdout == "x\n"


def test_a_mistyped_acl_changes_nothing(server, root):
    for acl in ("world:anyone:rx", "world:anyone"):
        shell(server, "setAcl", root, acl, status=1)
    assert shell(server, "getAcl", root).stdout == "'world,'anyone\n: cdrwa\n"


def test_deleteall_removes_a_wide_and_deep_tree(server, root):
    client = server.connect()
    paths = [f"{root}/{'w' * 300}{n}" for n in range(1500)]
    client.all_ok(map(ops.create, paths + [root + "/d" * n for n in range(1, 200)]))
    shell(server, "deleteall", root)
    assert client.call(ops.exists(root)).err


def test_reconfig_takes_changes_and_files(lab, tmp_path):
    ensemble = lab.ensemble(config={"reconfigEnabled": "true", **SUPERUSER_CONFIG}).start()
    leader = ensemble.leader()
    leaving = ensemble.members.index(ensemble.followers()[0]) + 1
    members = tmp_path / "members"
    members.write_text(shell(leader, "config").stdout, newline="\r\n")
    assert "Insufficient" in shell(leader, "reconfig", "-remove", leaving, status=1).stderr
    login = ("--auth", f"digest:{SUPERUSER}")
    shell(leader, *login, "reconfig", "-v", "abc", "-remove", leaving, status=1)
    fewer = shell(leader, *login, "reconfig", "-remove", leaving).stdout
    assert fewer.startswith("Committed new configuration:\n") and fewer.count("server.") == 2
    assert f"server.{leaving}=" not in fewer
    again = (*login, "reconfig", "-file", members)
    wait_for(lambda: shell(leader, *again, status=None).stdout.count("server.") == 3, "the return")


def prompt(server, home):
    terminal = Terminal("shell", "--servers", server.address, env={"HOME": home})
    terminal.expect("(CONNECTED) 0] ")
    return terminal


def test_tab_completes_commands_and_paths(server, root, tmp_path):
    names = {"apple": b"red", "apricot": b"orange", "two words": b"quoted", "apple/pip": b"seed"}
    server.connect().all_ok(ops.create(f"{root}/{name}", data) for name, data in names.items())
    with prompt(server, tmp_path) as terminal:
        steps = [
            (f"getAllC\t{root}\r", "\n4\n"),
            (f"get {root}/apr\t\r", "\norange\n"),
            (f"get {root}/app\t/\t\r", "\nseed\n"),
            (f"get {root}/t\t\r", "\nquoted\n"),
        ]
        for number, (keys, answer) in enumerate(steps, 1):
            terminal.type(keys)
            terminal.expect(answer)
            terminal.expect(f" {number}] ")
        terminal.type(f"get {root}/ap\t\t")
        terminal.expect("apple")
        terminal.expect("apricot")


def test_history_outlives_the_shell_and_keeps_no_password(server, root, tmp_path):
    with prompt(server, tmp_path) as terminal:
        for number, line in enumerate([f"create -s {root}/n", "addauth digest amy:hunter2"], 1):
            terminal.type(f"{line}\r")
            terminal.expect(f" {number}] ")
        terminal.type("\x04")
        assert terminal.wait() == 0
    history = tmp_path / ".ringkeeper_history"
    assert "hunter2" not in history.read_text() and history.stat().st_mode & 0o077 == 0
    with prompt(server, tmp_path) as terminal:
        terminal.type("\x1b[A\r")
        terminal.expect(f"Created {root}/n0000000001")


def test_data_cannot_control_the_terminal(server, root, tmp_path):
    server.connect().ok(ops.set_data(root, b"\x1b]0;title\x07end"))
    with prompt(server, tmp_path) as terminal:
        terminal.type(f"get {root}\r")
        terminal.expect("title\\u{7}end")
        assert b"\x1b]0" not in terminal.raw


def test_a_session_and_its_watches_outlive_a_restart_at_the_prompt(lab, tmp_path):
    server = lab.server().start()
    with prompt(server, tmp_path) as terminal:
        for number, line in enumerate(["create -e /mine", "get -w /mine"], 1):
            terminal.type(f"{line}\r")
            terminal.expect(f" {number}] ")
        server.restart()
        terminal.expect("state:Disconnected")
        terminal.expect("state:SyncConnected")
        server.connect().ok(ops.set_data("/mine", b"x"))
        terminal.expect("type:NodeDataChanged path:/mine")
        terminal.type("quit\r")
        assert terminal.wait() == 0
    assert server.connect().call(ops.exists("/mine")).err


def test_a_failed_deleteall_names_the_znode_and_the_cause(server, root):
    guarded = ops.create(f"{root}/guarded", acl=[Acl(5, "world", "anyone")])
    server.connect().all_ok([guarded, ops.create(f"{root}/guarded/kept")])
    done = run("shell", "--servers", server.address, "deleteall", root, status=1)
    assert f"NoAuth for {root}/guarded/kept" in done.stderr


def test_a_command_on_the_wrong_port_says_which_port_it_needs(lab, tmp_path):
    admin = {"admin.enableServer": "true", "admin.serverAddress": "127.0.0.1"}
    server = lab.server(config={**admin, "admin.serverPort": lab.ports.take()}).start()
    address = f"127.0.0.1:{server.config['admin.serverPort']}"
    assert "client port" in run("shell", "--servers", address, "ls", "/", status=None).stderr
    assert "admin port" in run("backup", "--admin", server.address, tmp_path, status=1).stderr


def test_a_member_without_a_quorum_is_not_taken_for_a_wrong_port(lab):
    member = lab.ensemble().members[0]
    member.launch().wait_for_log("listening on")
    assert "has no quorum" in shell(member, "ls", "/", status=1).stderr
