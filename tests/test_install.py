"""The packages, and the scripts, unit and profile in them, unpacked outside the checkout."""

import gzip
import json
import os
import re
import shutil
import signal
import socket
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import ops, wait_for, web
from harness.commands import execute, report, run
from harness.load import churn
from harness.programs import REPOSITORY, RINGKEEPER
from harness.server import spawn
from harness.waiting import WAIT_LIMIT

pytestmark = pytest.mark.own_behaviour

# The scripts must find the binary that was packed with them.
PACKED = {"RINGKEEPER": ""}
UNDER_SECCOMP = [sys.executable, str(REPOSITORY / "tests/programs/under_seccomp.py")]
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd")


@pytest.fixture(scope="module")
def unpacked():
    # Unlike pytest's directories, this one is open to other users.
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o755)
        built = execute(REPOSITORY / "packaging/build", RINGKEEPER, top, env={"GZIP_LEVEL": 1})
        tarball, deb, rpm = built.stdout.split()
        execute("tar", "-C", top, "-xf", tarball)
        execute("dpkg-deb", "--raw-extract", deb, top / "deb")
        tar = Path(tarball.removesuffix(".tar.gz"))
        yield SimpleNamespace(top=top, tar=tar, deb=top / "deb", rpm=rpm)


@contextmanager
def running(directory, *command, env=PACKED):
    settings = [f"{name}={value}" for name, value in env.items()]
    process = spawn(["env", *settings, *map(str, command)], directory, directory / "out")
    try:
        yield process
    finally:
        process.terminate()
        process.wait(WAIT_LIMIT)
        print((directory / "out").read_text())


def write_config(server):
    lines = (f"{key}={value}\n" for key, value in server.config.items() if value is not None)
    server.config_file.write_text("".join(lines))


@pytest.fixture
def zk_server(unpacked, lab):
    """Calls zkServer.sh on a server's directory, and stops whatever that leaves running."""

    def call(server, *arguments, status=0, **env):
        env = {**PACKED, "ZOO_LOG_DIR": server.home / "logs", **env}
        script = unpacked.tar / "bin/zkServer.sh"
        return execute(script, "--config", server.home, *arguments, status=status, env=env)

    yield call
    for server in lab.servers:
        call(server, "stop", status=None)


def test_cargo_install_from_git_finds_one_package_with_binaries():
    """It looks at every manifest, in the workspace or not, and refuses to choose among several."""
    manifests = execute("git", "-C", REPOSITORY, "ls-files", "*Cargo.toml").stdout.splitlines()
    describe = ["cargo", "metadata", "--no-deps", "--offline", "--format-version=1"]
    binaries = {
        (package["name"], target["name"])
        for manifest in manifests
        for described in [execute(*describe, "--manifest-path", REPOSITORY / manifest)]
        for package in json.loads(described.stdout)["packages"]
        for target in package["targets"]
        if "bin" in target["kind"]
    }
    assert binaries == {("ringkeeper", "ringkeeper")}


def test_the_deb_serves_a_client_and_notifies_systemd(unpacked, lab):
    server = lab.server()
    unit = (unpacked.deb / "lib/systemd/system/ringkeeper.service").read_text()
    program, verb = re.search("^ExecStart=/(.*)", unit, re.M)[1].split()
    sample = (unpacked.deb / "etc/ringkeeper/zoo.cfg").read_text()
    assert "\ndataDir=/var/lib/ringkeeper\n" in sample
    own = f"dataDir={server.data_dir}\nclientPort={server.port}\nadmin.enableServer=false\n"
    assert "\nadmin.serverAddress=127.0.0.1\n" in sample
    server.config_file.write_text(sample + own)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        address = str(unpacked.top / "notify")
        manager.bind(address)
        manager.settimeout(WAIT_LIMIT)
        env = {**PACKED, "ZOOCFGDIR": server.home, "NOTIFY_SOCKET": address}
        with running(server.home, unpacked.deb / program, verb, env=env) as process:
            assert manager.recv(100).strip() == b"READY=1"
            # systemd listens to the main process alone, so the script must have become the server.
            binary = Path(f"/proc/{process.pid}/exe").resolve()
            assert binary == unpacked.deb / "usr/bin/ringkeeper"
            server.connect().ok(ops.create("/a", b"packed"))
            zkcli = unpacked.deb / "usr/share/ringkeeper/bin/zkCli.sh"
            got = execute(zkcli, "-server", server.address, "get", "/a", env=PACKED)
            assert got.stdout == "packed\n"
        assert manager.recv(100).strip() == b"STOPPING=1" and process.returncode == 0


def test_a_standalone_server_takes_a_session_the_moment_that_it_says_ready(unpacked, lab):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(unpacked.top / "moment"))
        manager.settimeout(WAIT_LIMIT)
        for _ in range(10):
            server = lab.server(config={"ringkeeper.shards": 1})
            server.wrapper = ["env", f"NOTIFY_SOCKET={manager.getsockname()}"]
            server.launch()
            manager.recv(100)
            server.connect().ok(ops.create("/a"))
            server.kill()


def test_both_packages_have_the_manual_and_completions(unpacked):
    for share in (unpacked.tar / "share", unpacked.deb / "usr/share"):
        manual = gzip.decompress((share / "man/man1/ringkeeper.1.gz").read_bytes()).decode()
        assert "RINGKEEPER INSPECT VERIFY" in manual and r"\-\-to\-zxid" in manual
        complete = """source "$0"; COMP_WORDS=(ringkeeper doc) COMP_CWORD=1
            _ringkeeper ringkeeper doc ringkeeper; echo "${COMPREPLY[@]}" """
        script = share / "bash-completion/completions/ringkeeper"
        assert execute("bash", "-c", complete, script).stdout == "doctor\n"
        for name in (
            "zsh/vendor-completions/_ringkeeper",
            "fish/vendor_completions.d/ringkeeper.fish",
        ):
            assert "to-zxid" in (share / name).read_text()
    control = unpacked.deb / "DEBIAN"
    assert re.search(r"libc6 \(>= 2\.\d+\)", (control / "control").read_text())
    assert "/etc/ringkeeper/zoo.cfg" in (control / "conffiles").read_text().split()


def test_the_rpm_has_the_files_of_the_deb_and_names_its_glibc(unpacked):
    def query(*options):
        database = f"--dbpath={unpacked.top}/rpmdb"
        return execute("rpm", database, "-qp", *options, unpacked.rpm).stdout.splitlines()

    files = query("--list")
    in_deb = {path.name for path in unpacked.deb.glob("[a-z]*/**/*") if path.is_file()}
    assert in_deb - {Path(file).name for file in files} == {"copyright"}
    assert "/usr/lib/systemd/system/ringkeeper.service" in files
    assert "/etc/ringkeeper/zoo.cfg" in query("--configfiles")
    assert "/usr/share/licenses/ringkeeper/THIRD-PARTY-NOTICES" in query("--licensefiles")
    assert any(need.startswith("libc.so.6(GLIBC_2.") for need in query("--requires"))


def test_the_packages_carry_the_licences_of_the_crates_and_of_their_c_libraries(unpacked):
    for share in (unpacked.tar / "share", unpacked.deb / "usr/share"):
        notices = (share / "doc/ringkeeper/THIRD-PARTY-NOTICES").read_text()
        listed = set(re.findall(r"^([\w-]+) v\d\S*: ", notices, re.M))
        assert {"glommio", "libmimalloc-sys", "rustls"} < listed
        assert listed.isdisjoint({"proptest", "cc", "ringkeeper-zab"})
        # The authors of liburing and of mimalloc.
        assert "Jens Axboe" in notices and "Daan Leijen" in notices


def test_zkserver_starts_asks_restarts_and_stops(zk_server, lab):
    server = lab.server()
    write_config(server)
    (server.home / "java.env").write_text('SERVER_JVMFLAGS="-Xmx1g -Dringkeeper.shards=4"\n')
    pid_file = server.data_dir / "zookeeper_server.pid"
    found = f"Client port found: {server.port}. Client address: 127.0.0.1. Client SSL: false.\n"
    started = zk_server(server, "start", JVMFLAGS="-Dringkeeper.shards=1")
    assert started.stdout == "Starting zookeeper ... STARTED\n"
    assert started.stderr == f"Using config: {server.config_file}\n"
    server.connect().ok(ops.create("/a"))
    pid = pid_file.read_text()
    words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
    assert words[4:-1] == ["-Dringkeeper.shards=4", "-Dringkeeper.shards=1"]
    assert f"already running as process {pid}." in zk_server(server, "start", status=1).stdout
    assert zk_server(server, "status").stdout == f"{found}Mode: standalone\n"
    zk_server(server, "restart")
    assert pid_file.read_text() != pid and server.connect().ok(ops.exists("/a"))

    server.config["tickTime"] = "soon"
    write_config(server)
    assert zk_server(server, "stop").stdout == "Stopping zookeeper ... STOPPED\n"
    assert "probably not running" in zk_server(server, "status", status=1).stdout
    assert "no zookeeper to stop" in zk_server(server, "stop").stdout
    failed = zk_server(server, "start", status=1)
    assert "FAILED TO START" in failed.stdout and "tickTime" in failed.stderr
    assert not pid_file.exists()
    assert zk_server(server, "version").stdout == run("--version").stdout
    assert "'-Dringkeeper.shards=4'" in zk_server(server, "print-cmd").stdout


def test_zkserver_leaves_another_process_with_the_recorded_pid_alone(zk_server, lab):
    server = lab.server()
    write_config(server)
    with running(lab.directory, "sleep", "inf") as stranger:
        (server.data_dir / "zookeeper_server.pid").write_text(str(stranger.pid))
        zk_server(server, "stop")
        assert stranger.poll() is None


def test_zkserver_reads_files_saved_on_windows_or_says_why_not(zk_server, lab):
    server = lab.server()
    text = f"\ufeffdataDir = {server.data_dir} \r\nclientPort : {server.port}\r\n"
    server.config_file.write_text(text)
    assert f"{server.data_dir}/zookeeper_server.pid)" in zk_server(server, "stop").stdout
    assert (
        f"{server.port}. Client address: localhost." in zk_server(server, "status", status=1).stdout
    )
    (server.home / "zookeeper-env.sh").write_text('\ufeffJVMFLAGS="-Xmx1g\xa0-Db=2"\r\n')
    (server.home / "environment").write_text("ZOOCFGDIR=/elsewhere\r\nJAVA_OPTS=-Da=1\r\n")
    assert f"'{server.config_file}' '-Da=1' '-Db=2' >>" in zk_server(server, "print-cmd").stdout
    (server.home / "java.env").write_text("JVMFLAGS=-Dc=3\n", encoding="utf-16")
    assert "saved as UTF-8" in zk_server(server, "print-cmd", status=1).stderr


def free_run_of_ports(lab, count):
    """Below the harness's own range, where only this test looks."""

    def is_free(port):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                return False
        return True

    starts = (10000 + lab.ports.take() % 160 * count for _ in range(20))
    return next(first for first in starts if all(map(is_free, range(first, first + count))))


def test_a_local_ensemble_keeps_its_data_and_stops_as_one(unpacked, lab):
    first = free_run_of_ports(lab, 12)
    script, out = unpacked.tar / "bin/local-ensemble", lab.directory / "out"
    for member, command in enumerate([("create", "/a"), ("get", "/a")]):
        out.write_text("")
        with running(lab.directory, script, "with blank", first) as process:
            wait_for(lambda: "Ctrl-C" in out.read_text() or process.poll(), "the ensemble")  # noqa: B023
            address = f"127.0.0.1:{first + member}"
            states = [row["state"] for row in report("status", "--servers", address)["members"]]
            assert sorted(states) == ["follower", "follower", "leader"]
            run("shell", "--servers", address, *command)
        pids = re.findall(r"process (\d+)", out.read_text())
        assert [Path(f"/proc/{pid}").exists() for pid in pids] == [False] * 3
    other = execute(script, lab.directory / "with blank", first + 1, status=2, env=PACKED)
    assert "other ports" in other.stderr


def container(unpacked, home, **variables):
    names = {"CONF": "conf", "DATA": "data", "DATA_LOG": "datalog", "LOG": "logs"}
    places = {f"ZOO_{name}_DIR": home / place for name, place in names.items()}
    return {**PACKED, "PATH": f"{unpacked.tar}/bin:{os.environ['PATH']}", **places, **variables}


def test_the_entry_script_writes_its_files_once(unpacked, tmp_path):
    def enter(status=0, **variables):
        env = container(unpacked, tmp_path, **variables)
        return execute(unpacked.tar / "container/entrypoint", "true", status=status, env=env)

    members = "server.1=a:2888:3888;2181\n server.2=b:2888:3888;2181"
    assert "no quotes" in enter(2, ZOO_SERVERS=f'"{members}"').stderr
    chosen = {"ZOO_4LW_COMMANDS_WHITELIST": "*", "ZOO_TICK_TIME": 500, "ZOO_CFG_EXTRA": "a=1 b=2"}
    assert "ZOO_MY_ID must" in enter(2, ZOO_MY_ID="zk-0").stderr
    assert "which has 1 2" in enter(2, ZOO_MY_ID=0, ZOO_SERVERS=members).stderr
    assert "ZOO_TICK_TIME must" in enter(2, ZOO_TICK_TIME="2s").stderr
    assert "must have the form" in enter(2, ZOO_SERVERS="server.1=a:2181").stderr
    assert not list(tmp_path.iterdir())
    (tmp_path / "data").mkdir()
    (tmp_path / "data/myid").write_text("zk-0\n")
    enter(ZOO_MY_ID=2, ZOO_SERVERS=members, **chosen)
    assert "ZOO_MY_ID is ignored" in enter(ZOO_MY_ID=3).stderr
    expected = {"tickTime=500", "syncLimit=2", "4lw.commands.whitelist=*", "a=1", "b=2"}
    assert set((tmp_path / "conf/zoo.cfg").read_text().split()) > {*expected, *members.split()}
    assert (tmp_path / "data/myid").read_text() == "2\n"


def test_the_entry_script_serves_under_the_profile_and_not_as_root(unpacked, lab):
    server, home = lab.server(), unpacked.top / "container"
    line = f"server.1=127.0.0.1:{lab.ports.take()}:{lab.ports.take()};{server.address}"
    env = container(unpacked, home, ZOO_SERVERS=line, ZOO_ADMINSERVER_ENABLED="false")
    confined = [*UNDER_SECCOMP, unpacked.tar / "container/seccomp.json"]
    with running(
        lab.directory, *confined, unpacked.tar / "container/entrypoint", env=env
    ) as process:
        wait_for(lambda: server.mode() or process.poll(), "the server")
        server.connect().ok(ops.create("/a"))
        assert {log.stat().st_uid != 0 for log in home.glob("datalog/version-2/log.*")} == {True}
        asked = execute(
            *confined,
            unpacked.tar / "bin/zkServer.sh",
            "status",
            env={**env, "ZOOCFGDIR": home / "conf"},
        )
        assert "Mode: standalone" in asked.stdout
    assert process.returncode == 0


def system_calls(names):
    """Expands the groups of a SystemCallFilter."""
    for name in names:
        if name.startswith("@"):
            lines = execute("systemd-analyze", "syscall-filter", name).stdout.splitlines()[1:]
            yield from system_calls(line.strip() for line in lines if line and "#" not in line)
        else:
            yield name


def profile_of_the_unit(directory):
    unit = (REPOSITORY / "packaging/ringkeeper.service").read_text()
    names = set(system_calls(re.search("^SystemCallFilter=(.*)", unit, re.M)[1].split()))
    rule = {"action": "SCMP_ACT_ALLOW", "names": sorted(names)}
    (directory / "unit.json").write_text(json.dumps({"syscalls": [rule]}))
    return directory / "unit.json"


@pytest.mark.parametrize("source", ["container", pytest.param("unit", marks=needs_systemd)])
def test_an_ensemble_makes_no_system_call_that_is_forbidden(lab, source):
    profile = REPOSITORY / "packaging/container/seccomp.json"
    if source == "unit":
        profile = profile_of_the_unit(lab.directory)
    config = {"snapCount": 50, "autopurge.purgeInterval": 1, "reconfigEnabled": "true"}
    ensemble = lab.ensemble(config={**config, "ringkeeper.shards": 1})
    for member in ensemble.members:
        web.enable(lab, member).wrapper = [*UNDER_SECCOMP, str(profile)]
    leader = ensemble.start_quorum()
    churn(leader, "/a", 10)
    for member in ensemble.start().members:
        assert member.mntr() and member.word("envi") and member.word("dirs")
        assert web.fetch(member, "/health/ready").status == 200
        assert web.fetch(member, "/metrics").status == web.fetch(member, "/").status == 200
        member.process.send_signal(signal.SIGHUP)
    run("backup", lab.directory / "backups", "--config", leader.config_file)
    assert leader.stop() == 0
    ensemble.leader().connect().ok(ops.create("/after"))
    assert [member.stop() for member in ensemble.members[:2]] == [0, 0]
    forbidden = execute(*UNDER_SECCOMP, profile, "chroot", "/", "true", status=None)
    assert forbidden.returncode == -signal.SIGSYS


@needs_systemd
def test_systemd_accepts_the_unit_and_rates_it_as_confined(unpacked, tmp_path):
    text = (unpacked.deb / "lib/systemd/system/ringkeeper.service").read_text()
    unit = tmp_path / "ringkeeper.service"
    unit.write_text(text.replace("ExecStart=", f"ExecStart={unpacked.deb}"))
    assert "ringkeeper" not in execute("systemd-analyze", "verify", "--man=no", unit).stderr
    execute("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)
