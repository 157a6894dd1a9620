"""The socket in dataDir, through which commands need no credential."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from harness import Acl, Kind, ops, wait_for, web
from harness.commands import execute, report, run
from harness.programs import RINGKEEPER
from harness.records import READ
from harness.server import spawn

pytestmark = pytest.mark.own_behaviour

NAME = "ringkeeper.sock"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def states(*arguments, status=0):
    return [row["state"] for row in report("status", *arguments, status=status)["members"]]


def doctors_view(server):
    found = report("doctor", "--config", server.config_file, "--skip-data")["findings"]
    return [(each["level"], each["text"]) for each in found if each["topic"] == "server"]


@pytest.fixture
def open_home():
    """A directory that other users can enter, with the program in it."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        shutil.copy(RINGKEEPER, Path(name) / "ringkeeper")
        yield Path(name)


@pytest.mark.parametrize("data_dir", ["data", "long" * 50])
def test_commands_need_no_admin_port_and_no_credential(lab, tmp_path, data_dir):
    # The file names it from the server's working directory, which is not ours.
    config = {"dataDir": data_dir, "admin.commandURL": "/c", "admin.snapshot.enabled": "false"}
    server = lab.server(config=config | {"4lw.commands.whitelist": None}).start()
    server.connect().all_ok([ops.create("/a"), ops.set_acl("/", [Acl(READ, "ip", "10.0.0.1")])])
    socket, named = server.home / data_dir / NAME, ("--config", server.config_file)
    assert socket.stat().st_mode == stat.S_IFSOCK | 0o600
    assert report("backup", *named, tmp_path / "named")["digest_matches"]
    assert "Saved" in run("backup", tmp_path / "found", env={"ZOOCFGDIR": server.home}).stdout
    assert server.address in run("status", env={"ZOOCFGDIR": server.home}).stdout
    (row,) = report("status", *named)["members"]
    assert (row["state"], row["watches"], row["trouble"]) == ("standalone", 0, None)
    assert row["znodes"] == int(server.srvr()["Node count"])
    assert server.stop() == 0 and not socket.exists()
    assert "no ringkeeper listens" in run("backup", *named, tmp_path / "b", status=1).stderr


def test_a_relative_data_dir_with_two_meanings_is_refused(lab):
    one, other = (lab.server(config={"dataDir": "data"}).start() for _ in range(2))
    command = ("env", "-C", one.home, RINGKEEPER, "status", "--config", other.config_file)
    assert "make it absolute" in execute(*command, status=1).stderr


def test_named_servers_are_not_mixed_with_the_local_one(lab):
    local, named = lab.server().start(), lab.server().start()
    said = run("status", "--servers", named.address, env={"ZOOCFGDIR": local.home}).stdout
    assert named.address in said and local.address not in said


def test_a_killed_servers_socket_hurts_no_copy_and_neither_program(lab, tmp_path):
    server = lab.server(config={"dataLogDir": None, "autopurge.purgeInterval": 1}).start()
    server.connect().ok(ops.create("/kept"))
    server.kill()
    assert (server.data_dir / NAME).is_socket() and doctors_view(server) == []
    assert "no ringkeeper listens" in run("status", "-c", server.config_file, status=1).stderr
    execute("tar", "-C", server.data_dir, "-cf", tmp_path / "data.tar", ".")
    run("inspect", "verify", server.data_dir)
    copy = lab.server(config={"dataLogDir": None})
    execute("cp", "-aT", server.data_dir, copy.data_dir)
    assert server.start(Kind.ZOOKEEPER).connect().ok(ops.exists("/kept"))
    for each in server.restart(Kind.RINGKEEPER), copy.start():
        assert each.connect().ok(ops.exists("/kept"))
        assert states("--config", each.config_file) == ["standalone"]


def test_a_second_server_leaves_the_live_socket_alone(lab):
    first = lab.server().start()
    second = lab.server(config={"dataDir": first.data_dir})
    assert second.launch().wait_for_exit() == 3
    assert first.address in run("status", "--config", first.config_file).stdout
    # The lock goes with the directory, so now the second starts.
    (first.data_dir / "version-2").rename(first.data_dir / "moved")
    second.start().wait_for_log("another server answers there")
    assert second.stop() == 0
    assert first.address in run("status", "--config", first.config_file).stdout


def test_a_refused_start_leaves_no_socket_and_a_file_in_the_way_is_kept(lab):
    server = web.enable(lab, lab.server())
    server.config["admin.serverPort"] = server.port
    assert server.launch().wait_for_exit() == 4 and not (server.data_dir / NAME).exists()
    (server.data_dir / NAME).write_text("mine")
    web.enable(lab, server).start().wait_for_log("cannot make the control socket")
    assert server.stop() == 0 and (server.data_dir / NAME).read_text() == "mine"


@needs_root
def test_another_user_is_refused_whatever_the_files_mode(lab, open_home):
    server = lab.server(config={"dataDir": open_home}).start()
    zoo_cfg = shutil.copy(server.config_file, open_home)
    backup = (*as_user(65534), open_home / "ringkeeper", "backup", "-c", zoo_cfg, open_home / "b")
    assert "as the server's user" in execute(*backup, status=1).stderr
    (open_home / NAME).chmod(0o666)
    assert "as the server's user" in execute(*backup, status=1).stderr
    server.wait_for_log("refused user 65534 on the control socket")
    assert not list(open_home.glob("b/*"))


@needs_root
def test_the_servers_user_and_root_are_served_and_a_lack_of_threads_is_only_a_refusal(
    lab, open_home
):
    program, port, output = open_home / "ringkeeper", lab.ports.take(), open_home / "out"
    settings = [f"-DclientPort={port}", "-Dadmin.enableServer=false", "-Dringkeeper.shards=1"]
    serve = [*as_user(65534), "--pdeathsig=KILL", str(program), "serve", *settings]
    server = spawn(serve, open_home, output)
    try:
        wait_for(lambda: "listening on" in output.read_text(), "the start")
        status = ("env", "-C", open_home, "-u", "ZOOCFGDIR", program, "status")
        for user in as_user(65534), []:
            assert f":{port} " in execute(*user, *status).stdout
        execute(*as_user(65534), "prlimit", f"--pid={server.pid}", "--nproc=1")
        assert "cannot start a thread" in execute(*status, status=4).stdout
        assert server.poll() is None
    finally:
        server.kill()
        server.wait()


def test_the_leaders_socket_hands_over_and_a_followers_says_where_to_go(lab):
    ensemble = lab.ensemble()
    for member in ensemble.members:
        for number, other in enumerate(ensemble.members, 1):
            member.config[f"server.{number}"] += f";{other.address}"
    first, second, last = ensemble.members
    last.launch().wait_for_log("listening on")
    assert states("-c", last.config_file, status=4) == ["unreachable", "unreachable", "not serving"]
    assert [level for level, _ in doctors_view(last)] == ["advice"]
    second.start()
    assert ensemble.start().leader() is last
    wait_for(lambda: last.mntr()["zk_synced_followers"] == "2", "both followers")
    assert doctors_view(last) == [("ok", "it is running, and its mode is leader")]

    refused = run("status", "-c", first.config_file, "--hand-over", status=1).stderr
    assert "member 3 leads; run this on its machine" in refused
    assert states("-c", last.config_file, "--hand-over", 1) == ["leader", "follower", "follower"]
    last.wait_for_log(f"as user {os.geteuid()} on the control socket asked")
    run("status", "--servers", second.address, "--hand-over", 2, env={"ZOOCFGDIR": first.home})
    assert second.mode() == "leader"


def test_a_hand_over_to_a_member_that_cannot_be_asked_is_no_error(lab):
    """The server lines give no client ports, and the members share a host."""
    ensemble = lab.ensemble()
    last = ensemble.start_quorum()
    done = run("status", "-c", last.config_file, "--hand-over", 2, status=3)
    assert "member 3 handed over" in done.stdout
    assert ensemble.leader() is ensemble.members[1]


def test_a_paused_server_keeps_no_command_waiting(lab):
    server = lab.server().start()
    server.pause()
    status = report("status", "--config", server.config_file, "--timeout", 1, status=4)
    assert "did not answer in time" in status["notes"][0]


def test_the_word_for_trouble_needs_no_whitelist_and_no_quorum(lab):
    member = lab.ensemble(config={"4lw.commands.whitelist": None}).members[0]
    member.launch().wait_for_log("listening on")
    assert member.word("trbl") == "No trouble is known.\n"
    assert member.word("srvr") == "This ZooKeeper instance is not currently serving requests\n"
