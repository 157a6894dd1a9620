"""The server starts and serves under the limits of ordinary hosts and containers."""

import fcntl
import os
import re
import resource
import shlex
from pathlib import Path

import pytest

from harness import Err, ops, wait_for
from harness.programs import compile_c
from harness.replicas import assert_identical

pytestmark = pytest.mark.own_behaviour

AUTOMATIC = {"ringkeeper.ioDriver": None}


def banner(server, name):
    server.wait_for_log("I/O driver")
    return re.search(rf"^  {name} +(.*)", server.last_log(), re.M)[1]


def assert_keeps_writes(server):
    server.start().connect().ok(ops.create("/kept"))
    server.kill()
    server.start().connect().ok(ops.exists("/kept"))


def with_mounts(*commands):
    """A wrapper that runs shell commands in a mount namespace, and then the server."""
    return ["unshare", "-Urm", "sh", "-c", " && ".join([*commands, 'exec "$@"']), "sh"]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_each_numa_node_has_a_heap_of_its_own(lab, namespaces):
    def gibibytes_of_addresses(nodes):
        cores = sorted(os.sched_getaffinity(0))[:2]
        server = lab.server(config={"ringkeeper.shards": 2, "ringkeeper.pin": "true"})
        server.config["ringkeeper.shardCores"] = ",".join(map(str, cores))
        shown = [
            f"mkdir node{n} && echo {core} >node{n}/cpulist" for n, core in enumerate(cores[:nodes])
        ]
        folder = "/sys/devices/system/node"
        server.wrapper = with_mounts(
            f"mount -t tmpfs none {folder}", f"(cd {folder} && {' && '.join(shown)})"
        )
        clients = [server.start().connect(), server.connect()]
        clients[0].ok(ops.create("/a", bytes(900_000)))
        assert [client.ok(ops.get_data("/a"))[0] for client in clients] == [bytes(900_000)] * 2
        memory = int(banner(server, "memory").split()[0]) / 1024
        return server.proc_number("VmSize") / 2**20, memory

    (one, memory), (two, _) = gibibytes_of_addresses(1), gibibytes_of_addresses(2)
    assert two - one == pytest.approx(min(2 * memory, 16), rel=0.2)


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="it needs huge pages"
)
def test_a_serving_process_gets_no_new_huge_pages_however_large_it_is(lab):
    server = lab.server().start()
    client, at_start = server.connect(), server.proc_number("AnonHugePages", "smaps_rollup")
    for number in range(150):
        client.ok(ops.create(f"/{number}", bytes(900_000)))
    assert server.proc_number("AnonHugePages", "smaps_rollup") <= at_start
    server.kill()
    assert server.start().connect().ok(ops.get_data("/149"))[0] == bytes(900_000)
    assert server.proc_number("THP_enabled") == 0


def test_an_ensemble_that_is_denied_io_uring_runs_on_epoll_and_says_so_once(lab):
    ensemble = lab.ensemble(config=AUTOMATIC)
    forbid = str(compile_c("forbid_io_uring", lab.directory))
    for member in ensemble.members:
        member.wrapper = [forbid]
    leader = ensemble.start().leader()
    ensemble.followers()[0].connect().ok(ops.create("/kept"))
    leader.kill()
    leader.start()
    assert "/kept" in assert_identical(ensemble.members)
    assert banner(leader, "I/O driver") == "epoll"
    leader.stop()
    assert len(re.findall("using epoll, because.*forbidden.*seccomp", leader.last_log())) == 1


def test_io_uring_that_is_required_and_denied_stops_the_start(lab):
    server = lab.server(config={"ringkeeper.ioDriver": "io_uring"})
    server.wrapper = [str(compile_c("forbid_io_uring", lab.directory))]
    assert server.launch().wait_for_exit() == 1
    assert re.search("ringkeeper.ioDriver.*seccomp", server.log())


@pytest.mark.parametrize("wanted", [None, "io_uring", "epoll"])
def test_the_banner_names_the_driver_and_a_free_choice_brings_no_warning(lab, wanted):
    server = lab.server(config={"ringkeeper.ioDriver": wanted}).start()
    assert banner(server, "I/O driver") == (wanted or "io_uring")
    server.stop()
    assert "using epoll" not in server.log()


# With 512 KiB, some kernels refuse a shard's rings only after others have been made.
@pytest.mark.parametrize(("kib", "shards"), [(0, 1), (64, 3), (512, 16)])
def test_little_locked_memory_and_1024_descriptors_suffice(lab, namespaces, kib, shards):
    server = lab.server(config={**AUTOMATIC, "ringkeeper.shards": shards})
    server.wrapper = ["unshare", "--user", "prlimit", f"--memlock={kib << 10}", "--nofile=1024"]
    assert_keeps_writes(server)
    for client in [server.connect() for _ in range(shards)]:
        client.ok(ops.exists("/kept"))
    if kib < 512:
        server.wait_for_log("LimitMEMLOCK")


def test_a_read_only_root_and_a_user_without_an_account_suffice(lab, namespaces):
    server = lab.server(properties={"zookeeper.audit.enable": "true"})
    keep = [f"mount --bind {path} {path}" for path in (server.data_dir, server.log_dir)]
    read_only = "for top in / /tmp /dev/shm; do mount -o remount,bind,ro $top || true; done"
    stranger = ["unshare", "--map-user=54321", "--map-group=54321", "env", "-i"]
    is_read_only = f"! touch {server.home}/file"
    server.wrapper = [*with_mounts(*keep, read_only, is_read_only), *stranger]
    assert_keeps_writes(server)
    assert "user.name=54321" in server.word("envi")


@pytest.mark.parametrize(("setting", "buffers"), [(None, 32), (5 << 20, 5)])
def test_shards_and_budgets_follow_the_cgroup(lab, namespaces, setting, buffers):
    """The limits are those of the parent group, in files that stand in for the kernel's."""
    fake = lab.directory / "fake"
    (fake / "groups/pod/own").mkdir(parents=True)
    for name, text in {
        "cgroup": "0::/pod/own",
        "mountinfo": "30 22 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
        "groups/pod/own/cgroup.controllers": "cpu memory",
        "groups/pod/own/memory.max": "max",
        "groups/pod/memory.max": 256 << 20,
        "groups/pod/cpu.max": "50000 100000",
    }.items():
        (fake / name).write_text(f"{text}\n")
    server = lab.server(config={"ringkeeper.shards": None, "ringkeeper.clientBufferBytes": setting})
    server.wrapper = with_mounts(
        f"mount --bind {fake}/groups /sys/fs/cgroup",
        *(f"mount --bind {fake}/{name} /proc/$$/{name}" for name in ("cgroup", "mountinfo")),
    )
    assert_keeps_writes(server)
    assert banner(server, "memory") == f"256 MiB, with {buffers} MiB for clients' buffers"
    assert banner(server, "shard 0") == banner(server, "sequencer")
    assert "shard 1" not in server.last_log()


@pytest.mark.both_drivers
@pytest.mark.parametrize("count", [5000, pytest.param(19_000, marks=pytest.mark.long)])
def test_one_shard_serves_a_burst_of_connections_that_then_all_ask_at_once(lab, count):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    patient = {"zookeeper.nio.sessionlessCnxnTimeout": 120_000}
    server = lab.server(config={"ringkeeper.shards": 1}, properties=patient).start()
    clients = [server.dial() for _ in range(count)]
    for client in clients:
        client.send_handshake()
    assert len({client.receive_handshake().session.id for client in clients}) == count
    server.pause()
    for client in clients:
        client.send(ops.exists("/"))
    server.resume()
    assert all(client.receive().err == Err.OK for client in clients)


@pytest.fixture
def into_full_pipe(lab):
    """A wrapper that sends standard output and standard error into a pipe that takes nothing."""
    path = lab.directory / "pipe"
    os.mkfifo(path)
    pipe = os.open(path, os.O_RDWR)
    os.write(pipe, bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
    yield ["sh", "-c", f'exec "$@" >{shlex.quote(str(path))} 2>&1', "sh"]
    os.close(pipe)


def test_a_full_pipe_stalls_no_start_client_probe_or_stop(lab, into_full_pipe):
    server = lab.server(properties={"zookeeper.audit.enable": "true"})
    server.wrapper = into_full_pipe
    server.start().connect().all_ok([ops.set_data("/", b"")] * 2000)
    assert server.word("ruok") == "imok"
    wait_for(lambda: server.mntr()["zk_server_state"] == "standalone", "the metrics")
    assert server.stop() == 0


def test_a_full_pipe_does_not_keep_a_failed_server_alive(lab, into_full_pipe):
    server = lab.server(config={"tickTime": "soon"})
    server.wrapper = into_full_pipe
    assert server.launch().wait_for_exit() == 2
