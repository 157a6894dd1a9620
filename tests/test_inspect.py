"""`ringkeeper inspect`, on files that ZooKeeper wrote, whole and damaged."""

import os
import shutil
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from harness import Kind, ops, wait_for
from harness.commands import Terminal, execute, report, report_lines, run
from harness.files import flip_bit, log_records, replace_digest
from harness.load import churn
from harness.programs import RINGKEEPER
from harness.server import file_zxid
from harness.trees import read_tree

pytestmark = pytest.mark.own_behaviour


@pytest.fixture(scope="module")
def past(module_lab):
    server = module_lab.server(Kind.ZOOKEEPER, {"snapCount": 100, "preAllocSize": 64}).start()
    churn(server, "/churn", 20)
    client = server.connect()
    replies = client.pipeline(
        [
            ops.create("/app", b"v1"),
            ops.create("/apple", b"x" * 50_000),
            ops.create("/app/binary", b"\xff\x00"),
            ops.create("/app/owned", flags=ops.EPHEMERAL),
            ops.multi(ops.create("/other"), ops.set_data("/app", b"two\nlines\x1b")),
            ops.delete("/app/binary"),
        ]
    )
    tree = read_tree(client)
    wait_for(lambda: server.log().count("Snapshot taken") > 3, "snapshots")
    server.stop()
    for unfinished in server.snapshots()[server.log().count("Snapshot taken") :]:
        unfinished.unlink()
    source = (server.data_dir, "--log-dir", server.log_dir)
    zxids = [hex(reply.zxid) for reply in replies]
    return SimpleNamespace(
        server=server, source=source, tree=tree, zxids=zxids, session=hex(client.session.id)
    )


@pytest.fixture
def copy(past, tmp_path):
    """All the files in one directory, to be damaged."""
    for directory in (past.server.data_dir, past.server.log_dir):
        shutil.copytree(directory / "version-2", tmp_path / "copy", dirs_exist_ok=True)
    return tmp_path / "copy"


def files(directory, prefix):
    return sorted(directory.glob(f"{prefix}.*"), key=file_zxid)


def test_every_transaction_is_listed_and_filters_choose_among_them(past):
    def log(*filters):
        return report_lines("inspect", "log", *past.source, *filters)

    everything = log()
    assert [int(txn["zxid"], 16) for txn in everything] == list(
        range(1, int(past.zxids[-1], 16) + 1)
    )
    under_app = log("--path", "/app/", "--data")
    assert [txn["zxid"] for txn in under_app] == [past.zxids[0], *past.zxids[2:]]
    assert [txn["op"] for txn in under_app] == ["create"] * 3 + ["multi", "delete"]
    assert (under_app[0]["data"], under_app[1]["data_base64"]) == ("v1", "/wA=")
    assert "data" not in everything[-6]
    own = log("--session", past.session)
    assert own[0]["op"] == "createSession" and [txn["zxid"] for txn in own[1:]] == past.zxids
    assert log("--from-zxid", "0x70", "--to-zxid", "0x100") == everything[0x6F:0x100]
    since, until = everything[50]["time"], everything[200]["time"]
    expected = [txn for txn in everything if since <= txn["time"] <= until]
    assert log("--since", since, "--until", until) == expected
    mtime = datetime.fromtimestamp(past.tree["/app"].stat.mtime / 1000, UTC)
    assert datetime.fromisoformat(under_app[3]["time"]) == mtime
    text = run("inspect", "log", *past.source, "--from-zxid", past.zxids[4], "--data").stdout
    assert r'setData /app bytes=10 version=1 data="two\nlines\u{1b}"' in text


def test_the_tree_is_the_one_that_zookeeper_served(past):
    listed = report_lines("inspect", "tree", *past.source, "--data")
    assert {
        node["path"]: (node.get("data", ""), int(node["mzxid"], 16), node["children"])
        for node in listed
    } == {
        path: ((data or b"").decode(), stat.mzxid, stat.children)
        for path, (data, stat, _) in past.tree.items()
    }
    earlier = ("inspect", "tree", *past.source, "--to-zxid", past.zxids[3], "--path", "/app")
    assert [node["path"] for node in report_lines(*earlier)] == [
        "/app",
        "/app/binary",
        "/app/owned",
    ]
    assert len(run(*earlier, "--depth", 0).stdout.splitlines()) == 1
    assert "no znode" in run("inspect", "tree", *past.source, "--path", "/no", status=1).stderr
    first = report_lines("inspect", "tree", past.server.snapshots()[0], "--depth", 1)
    assert [node["path"] for node in first] == ["/", "/zookeeper"]


def test_subtrees_are_ranked(past):
    by_bytes = report("inspect", "largest", *past.source, "--top", 2)["subtrees"]
    assert by_bytes[1] == {"path": "/apple", "bytes": 50_006, "znodes": 1}
    by_count = report("inspect", "largest", *past.source, "--by", "znodes")["subtrees"]
    assert [(top["path"], top["znodes"]) for top in by_count[:2]] == [
        ("/", len(past.tree)),
        ("/churn", sum(path.startswith("/churn") for path in past.tree)),
    ]


def faults_found(directory, status):
    checks = report("inspect", "verify", directory, status=status)["checks"]
    return {check["subject"]: check["result"] for check in checks if check["result"] != "ok"}


def test_sound_files_pass_and_stay_as_they_are(copy):
    before = {file: file.read_bytes() for file in copy.iterdir()}
    assert faults_found(copy, 0) == {}
    with Terminal("inspect", "verify", copy) as terminal:
        terminal.expect("checking ")
        assert terminal.wait() == 0
    assert run("inspect", "verify", copy).stderr == ""
    assert {file: file.read_bytes() for file in copy.iterdir()} == before


def test_a_flipped_bit_is_found_in_files_that_a_start_would_not_read(copy):
    snapshot, log = files(copy, "snapshot")[1], files(copy, "log")[0]
    flip_bit(snapshot, snapshot.stat().st_size // 2)
    flip_bit(log, log_records(log)[10].stop - 3)
    assert faults_found(copy, 3) == {snapshot.name: "damaged", log.name: "damaged"}
    listed = run("inspect", "log", copy, status=3)
    assert log.name in listed.stderr and "delete /app/binary" in listed.stdout


def test_a_snapshot_with_another_digest_is_damaged_unless_the_next_transaction_s_matches(lab):
    server = lab.server(config={"snapCount": 10}).start()
    client = server.connect()
    wait_for(lambda: client.ok(ops.set_data("/", b"")) and len(server.snapshots()) > 2, "snapshots")
    server.stop()
    snapshot = server.snapshots()[1]
    replace_digest(snapshot, 1)
    checks = report("inspect", "verify", server.data_dir, "--log-dir", server.log_dir)["checks"]
    assert checks[1]["detail"].endswith(f"during writes up to {hex(file_zxid(snapshot) + 1)}")
    assert faults_found(server.data_dir, 3) == {snapshot.name: "damaged"}


def test_a_missing_log_is_damage_and_a_torn_tail_is_not(copy):
    # A later snapshot may hold what the logs are about to lose.
    for snapshot in files(copy, "snapshot")[1:]:
        snapshot.unlink()
    logs = files(copy, "log")
    os.truncate(logs[-1], log_records(logs[-1])[-1].stop - 5)
    assert faults_found(copy, 0) == {logs[-1].name: "interrupted"}
    logs[1].unlink()
    assert faults_found(copy, 3).items() >= {logs[2].name: "damaged", "history": "damaged"}.items()


def test_what_is_no_history_is_refused_by_name(tmp_path):
    assert "cannot read" in run("inspect", "log", tmp_path / "none", status=1).stderr
    assert "found no snapshot" in run("inspect", "verify", tmp_path, status=1).stderr
    for name in ("snapshot.5", "log.6"):
        (tmp_path / name).write_text("These are not the bytes of a history. " * 9)
    assert set(faults_found(tmp_path, 3)) == {"snapshot.5", "log.6", "history"}
    assert "hex with 0x" in run("inspect", "log", tmp_path, "--to-zxid", "10", status=2).stderr


def test_a_snapshot_whose_only_copy_is_cut_short_is_damage(past, tmp_path):
    cut = tmp_path / past.server.snapshots()[1].name
    cut.write_bytes(past.server.snapshots()[1].read_bytes()[:-200])
    assert faults_found(cut, 3)["history"] == "damaged"


def test_a_file_that_may_not_be_read_is_not_called_damaged(lab, namespaces):
    server = lab.server().start()
    server.stop()
    server.snapshots()[0].chmod(0)
    # In a user namespace without a mapping, even root is held to the file's mode.
    done = execute("unshare", "-U", RINGKEEPER, "inspect", "verify", server.data_dir, status=1)
    assert "Permission denied" in done.stderr
    assert "damaged" not in done.stdout


def test_a_view_of_part_of_the_files_says_what_it_lacks(lab):
    server = lab.server().start()
    for name in "abcd":
        server.connect().ok(ops.create(f"/{name}"))
        server.restart()
    server.stop()
    assert "give --log-dir" in run("inspect", "verify", server.data_dir, status=1).stderr
    assert run("inspect", "log", server.log_dir).stderr == ""
    first, _, third, last = server.txn_logs()[:4]
    first.unlink()
    third.unlink()
    said = run("inspect", "log", server.log_dir, "--path", "/a").stderr
    assert "have nothing before" in said and "lack the txns between" in said
    start = "0x" + last.suffix[1:]
    assert run("inspect", "log", server.log_dir, "--from-zxid", start).stderr == ""
