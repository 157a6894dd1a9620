"""Starting, refusing to start, stopping, and keeping the disk tidy."""

import os
import re
import socket
import subprocess
import sys

import pytest

from harness import PRODUCT, Closed, ops, wait_for
from harness.ports import HOST
from harness.programs import REPOSITORY, RINGKEEPER
from harness.server import entering, file_zxid, spawn
from harness.trees import read_tree

pytestmark = pytest.mark.own_behaviour


def refusal(server, status=None):
    """What a server says as it refuses to start."""
    exit_status = server.launch().wait_for_exit()
    assert exit_status == status if status else exit_status > 0
    assert "panicked" not in server.last_log()
    return server.last_log()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("tickTime", "soon"),
        ("tickTime", "2000 # two seconds"),
        ("clientPort", "70000"),
        ("minSessionTimeout", "999999"),
        ("standaloneEnabled", "maybe"),
        ("ringkeeper.shards", "0"),
        ("ringkeeper.spinMicros", "-3"),
    ],
)
def test_a_bad_value_exits_2_naming_the_key_and_value(lab, key, value):
    message = refusal(lab.server(config={key: value}), status=2)
    assert key in message
    assert value in message


def test_a_missing_data_dir_setting_exits_2(lab):
    assert "dataDir" in refusal(lab.server(config={"dataDir": None}), status=2)


def test_a_missing_config_file_is_named(tmp_path):
    command = [RINGKEEPER, "serve", "--config", "absent.cfg"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert "absent.cfg" in result.stderr


def test_unknown_and_jvm_keys_are_logged_once_and_ignored(lab):
    server = lab.server(config={"noSuchKey": 1, "nio.numWorkerThreads": 4}).start()
    server.stop()
    assert server.log().count("noSuchKey") == 1
    assert server.log().count("nio.numWorkerThreads") == 1


def test_one_server_line_means_standalone(lab):
    assert lab.ensemble([PRODUCT]).start().members[0].mode() == "standalone"


def test_a_taken_port_is_named(lab):
    server = lab.server()
    with socket.create_server((HOST, server.port)):
        message = refusal(server)
    assert str(server.port) in message
    assert "in use" in message


@pytest.mark.parametrize("key", ["dataDir", "dataLogDir"])
def test_a_directory_in_use_is_named_and_its_owner_goes_on(lab, key):
    owner = lab.server().start()
    owner.connect().ok(ops.create("/before"))
    message = refusal(lab.server(config={key: owner.config[key]}))
    assert str(owner.config[key]) in message
    assert "in use" in message
    owner.connect().ok(ops.create("/after"))
    owner.restart().connect().all_ok(map(ops.exists, ["/before", "/after"]))


def test_an_unwritable_directory_is_named(lab, namespaces):
    server = lab.server()
    server.log_dir.chmod(0o555)
    server.wrapper = ["unshare", "--user"]
    message = refusal(server)
    assert str(server.log_dir) in message
    assert "Permission denied" in message


def test_too_few_descriptors_are_explained(lab):
    server = lab.server()
    server.wrapper = ["prlimit", "--nofile=16"]
    assert "open files" in refusal(server)


def test_running_out_of_descriptors_refuses_only_new_connections(lab):
    server = lab.server(config={"snapCount": 50, "preAllocSize": 64})
    server.wrapper = ["prlimit", "--nofile=150"]
    client = server.start().connect()
    crowd = [server.dial() for _ in range(200)]
    for _ in range(300):
        client.ok(ops.set_data("/", bytes(2000)))
    for newcomer in crowd:
        newcomer.disconnect()
    wait_for(server.mode, "room for a connection")
    assert server.connect().ok(ops.exists("/")).version == 300


def test_without_a_config_it_serves_on_2181_and_says_where(tmp_path, namespaces):
    output = tmp_path / "server.out"
    private_network = ["unshare", "-Urn", "sh", "-c", 'ip link set lo up && exec "$0" serve']
    server = spawn([*private_network, str(RINGKEEPER)], tmp_path, output)
    try:
        wait_for(lambda: "127.0.0.1:2181" in output.read_text(), "the address")
        script = "from harness import *; print(Client(2181).handshake().ok(ops.create('/a')))"
        command = [*entering(server.pid, "--net"), sys.executable, "-c", script]
        assert subprocess.check_output(command, cwd=REPOSITORY / "tests", text=True) == "/a\n"
        server.terminate()
        assert server.wait() == 0
    finally:
        server.kill()
    assert re.search(r"sequencer.*core(?s:.*)shard 0.*core", output.read_text())
    assert "ringkeeper-data" in output.read_text()
    assert any((tmp_path / "ringkeeper-data").rglob("log.*"))


@pytest.mark.parametrize("shards", [1, 8])
def test_any_number_of_shards_serves_on_one_core(lab, shards):
    server = lab.server(config={"ringkeeper.shards": shards})
    server.wrapper = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    server.start()
    versions = [server.connect().ok(ops.set_data("/", b"")).version for _ in range(10)]
    assert versions == list(range(1, 11))


def test_sigterm_under_load_exits_0_and_keeps_sessions(lab):
    server = lab.server().start()
    client = server.connect()
    client.ok(ops.create("/e", flags=ops.EPHEMERAL))
    client.send(*[ops.set_data("/e", b"")] * 3000)
    version = client.receive().value.version
    assert server.stop() == 0
    with pytest.raises(Closed):
        while True:
            version = client.receive().value.version
    assert server.start().connect(client.session).ok(ops.exists("/e")).version >= version


@pytest.mark.parametrize(
    "limit", [{"snapCount": 100}, {"snapSizeLimitInKb": 100}], ids=lambda limit: min(limit)
)
def test_snapshots_are_taken_and_autopurge_keeps_only_what_three_need(lab, limit):
    server = lab.server(config={**limit, "preAllocSize": 64}).start()
    client = server.connect()

    def enough_snapshots():
        client.all_ok(ops.create("/n", bytes(1000), flags=ops.SEQUENTIAL) for _ in range(10))
        return len(server.snapshots()) >= 7

    wait_for(enough_snapshots, "snapshots")
    expected = read_tree(client)
    server.stop()
    logs = server.txn_logs()

    server.config |= {"autopurge.purgeInterval": 1, "autopurge.snapRetainCount": 3}
    server.start()
    wait_for(lambda: len(server.snapshots()) == 3 and not logs[0].exists(), "the purge")
    server.stop()
    oldest, *newer = server.snapshots()
    assert file_zxid(server.txn_logs()[0]) <= file_zxid(oldest) + 1
    for snapshot in newer:
        snapshot.unlink()
    assert read_tree(server.start().connect()) == expected
