"""`ringkeeper backup` and `restore`."""

import shutil
import time
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import Acl, Expired, Kind, ops, wait_for, web
from harness.commands import Terminal, report, run
from harness.files import flip_bit, log_records
from harness.load import churn
from harness.records import ALL, READ, digest_id
from harness.replicas import syncs
from harness.server import file_zxid
from harness.trees import read_tree

pytestmark = pytest.mark.own_behaviour

BOTH = [Kind.RINGKEEPER, Kind.ZOOKEEPER]


def contents(server):
    tree = read_tree(server.connect())
    return {path: node for path, node in tree.items() if path != "/zookeeper/config"}


@pytest.fixture(scope="module", params=BOTH, ids=str)
def past(module_lab, request):
    """A good state between several snapshots, and then an accident."""
    server = module_lab.server(request.param, {"snapCount": 100, "preAllocSize": 64}).start()
    churn(server, "/before", 14)
    client = server.connect()
    client.ok(ops.create("/precious", b"keep"))
    tree = contents(server)
    zxid = client.call(ops.sync()).zxid
    moment = time.time()
    wait_for(lambda: time.time() > moment + 0.002, "the clock to move")
    client.ok(ops.delete("/precious"))
    churn(server, "/after", 14)
    client.ok(ops.create("/lock", flags=ops.EPHEMERAL))
    server.stop()
    source = (server.data_dir, "--log-dir", server.log_dir)
    return SimpleNamespace(
        server=server, source=source, tree=tree, zxid=zxid, time=moment, client=client
    )


def test_a_zxid_brings_back_its_tree_on_either_program(lab, past):
    server = lab.server()
    done = report("restore", *past.source, "--to-zxid", hex(past.zxid), "--into", server.data_dir)
    assert (done["restored_zxid"], done["znodes"]) == (hex(past.zxid), len(past.tree) + 1)
    assert Path(done["file"]).stat().st_mode & 0o007 == 0
    other = lab.server(Kind.ZOOKEEPER)
    shutil.copytree(server.data_dir, other.data_dir, dirs_exist_ok=True)
    for restored in (server.launch(), other.launch()):
        assert contents(restored.wait_until_serving()) == past.tree
        # A client that saw the accident is let in, and learns that its session is over.
        with pytest.raises(Expired):
            restored.connect(past.client.session, last_zxid=past.client.last_zxid)
        assert restored.connect().call(ops.create("/new")).zxid > past.client.last_zxid
    assert server.restart().connect().ok(ops.exists("/new"))


def test_a_time_brings_back_its_tree(lab, past):
    server = lab.server()
    local = datetime.fromtimestamp(past.time, timezone(timedelta(hours=9)))
    typed = local.strftime("%Y-%m-%d %H:%M:%S.%f")
    command = ("restore", *past.source, "--to-time")
    run(*command, typed, "--into", server.data_dir, env={"TZ": "JST-9"})
    assert contents(server.start()) == past.tree
    universal = local.astimezone(UTC).isoformat()
    again = report(*command, universal, "--into", lab.directory / "again")
    assert again["restored_zxid"] == hex(past.zxid)


def test_sessions_and_their_ephemerals_are_left_out(lab, past):
    server = lab.server()
    above = "0x123400000001"
    done = report("restore", *past.source, "--above", above, "--into", server.data_dir)
    assert done["dropped_ephemerals"] == 1 and int(done["new_zxid"], 16) > int(above, 16)
    assert set(server.start().connect().ok(ops.get_children("/"))) == {
        "before",
        "after",
        "zookeeper",
    }


def test_nothing_is_overwritten_and_nothing_is_guessed(past, tmp_path):
    def refusal(*arguments, into=tmp_path / "new"):
        return run("restore", *arguments, "--into", into, status=1).stderr

    before = {file: file.read_bytes() for file in past.server.home.rglob("version-2/*")}
    for used in (past.server.data_dir, past.server.log_dir):
        assert "never overwrites" in refusal(*past.source, into=used)
    assert {f: f.read_bytes() for f in past.server.home.rglob("version-2/*")} == before
    assert "no txn 0xfffff" in refusal(*past.source, "--to-zxid", "0xfffff")
    assert "logs begin later" in refusal(*past.source, "--to-time", "2001-01-01")
    # Snapshots fall at random zxids, and a snapshot's own zxid needs no log.
    on_snapshot = (past.server.data_dir / f"version-2/snapshot.{past.zxid:x}").exists()
    assert "--log-dir" in refusal(past.server.data_dir, "--to-zxid", hex(past.zxid + on_snapshot))
    # A dataDir without its logs would silently lose the latest writes.
    assert "--log-dir" in refusal(past.server.data_dir)
    damaged = shutil.copytree(past.server.log_dir / "version-2", tmp_path / "logs")
    log = damaged / past.server.txn_logs()[0].name
    flip_bit(log, log_records(log)[0].stop - 3)
    assert log.name in refusal(past.server.data_dir, "--log-dir", damaged, "--to-zxid", "0x20")
    assert not (tmp_path / "new").exists()


def test_an_ensemble_starts_from_a_restore_above_its_old_epochs(lab):
    ensemble = lab.ensemble([Kind.RINGKEEPER, Kind.RINGKEEPER, Kind.ZOOKEEPER])
    first, second, _ = ensemble.members
    for member in (first, second):
        member.launch()
    good = first.wait_until_serving().connect().call(ops.create("/good")).zxid
    second.restart()
    seen = first.wait_until_serving().connect().call(ops.create("/bad")).zxid
    assert seen >> 32 > good >> 32
    for member in (first, second):
        member.stop()
    new = lab.directory / "new"
    source = (first.data_dir, "--log-dir", first.log_dir)
    run("restore", *source, "--to-zxid", hex(good), "--into", new)
    for member in ensemble.members:
        for directory in (member.data_dir, member.log_dir):
            shutil.rmtree(directory / "version-2", ignore_errors=True)
        shutil.copytree(new, member.data_dir, dirs_exist_ok=True)
    for member in ensemble.start().members:
        client = member.connect(last_zxid=seen)
        assert set(client.ok(ops.get_children("/"))) == {"good", "zookeeper"}
        assert client.call(ops.set_data("/good", b"")).zxid > seen


@pytest.mark.parametrize(
    ("kind", "compression"), [(Kind.RINGKEEPER, ""), (Kind.RINGKEEPER, "gz"), (Kind.ZOOKEEPER, "")]
)
def test_a_backup_of_a_live_server_restores(lab, kind, compression):
    config = {"snapshot.compression.method": compression, "admin.rateLimiterIntervalInMS": 0}
    server = web.enable(lab, lab.server(kind, config)).start()
    churn(server, "/a", 3)
    guarded = [Acl(ALL, "digest", digest_id("amy:pw")), Acl(READ, "world", "anyone")]
    folder = lab.directory / "backups"
    backup = ("backup", folder, "--admin", f"127.0.0.1:{web.port(server)}")
    as_super = ("--auth", f"digest:{web.SUPER_PASSWORD}")
    with Terminal(*backup, *as_super) as terminal:
        terminal.expect("downloading")
        terminal.expect("Its checksums and digest match.")
    assert report(*backup, *as_super)["unchanged"]
    server.connect().ok(ops.set_acl("/", guarded))
    tree = contents(server)
    assert "--auth" in run(*backup, status=1).stderr
    saved = report(*backup, "--auth", "digest:amy:pw")
    assert saved["digest_matches"] and len(list(folder.iterdir())) == 2
    assert Path(saved["file"]).stat().st_mode & 0o077 == 0
    restored = lab.server()
    run("restore", saved["file"], "--into", restored.data_dir)
    assert contents(restored.start()) == tree


def test_a_failed_backup_leaves_no_file(lab, tmp_path):
    server = web.enable(lab, lab.server(config={"admin.snapshot.enabled": "false"})).start()
    for port in (web.port(server), server.port, lab.ports.take()):
        admin = ("--admin", f"127.0.0.1:{port}", "--auth", f"digest:{web.SUPER_PASSWORD}")
        failed = run("backup", tmp_path / "b", *admin, status=1)
        assert f":{port}/commands/snapshot" in failed.stderr
    assert not list((tmp_path / "b").iterdir())


def test_a_zxid_from_before_a_snapshot_sync_can_still_be_restored(lab):
    ensemble = lab.ensemble(config={"snapCount": 100}).start()
    leader, behind = ensemble.leader(), ensemble.followers()[0]
    client = behind.connect()
    good = client.call(ops.create("/precious", b"keep")).zxid
    client.ok(ops.delete("/precious"))
    behind.stop()
    leader.connect().ok(ops.create("/missed"))
    # The others begin new logs. With the old ones purged, they cannot send what it has missed.
    others = [member for member in ensemble.members if member is not behind]
    for member in others:
        member.restart()
    churn(leader.wait_until_serving(), "/after", 20)
    for member in others:
        wait_for(
            lambda m=member: file_zxid(m.snapshots()[-1]) > file_zxid(m.txn_logs()[-1]),
            "a snapshot",
        )
    for member in others:
        member.stop()
    for member in others:
        for file in [*member.snapshots()[:-1], *member.txn_logs()[:-1]]:
            file.unlink()
        member.launch()
    ensemble.leader()
    assert syncs(behind.start()) == ["Snap"]
    behind.stop()

    source = (behind.data_dir, "--log-dir", behind.log_dir, "--to-zxid", hex(good))
    assert "precious" in run("inspect", "tree", *source).stdout
    restored = lab.server()
    run("restore", *source, "--into", restored.data_dir)
    assert restored.start().connect().ok(ops.get_data("/precious"))[0] == b"keep"


def test_a_backup_leaves_the_history_of_the_server_alone(lab, tmp_path):
    server = lab.server().start()
    server.connect().ok(ops.create("/a"))
    before = sorted(server.data_dir.rglob("*"))
    backup = report("backup", "--config", server.config_file, tmp_path / "backups")
    assert sorted(server.data_dir.rglob("*")) == before
    assert "/a" in run("inspect", "tree", backup["file"]).stdout


@pytest.mark.parametrize("kind", BOTH, ids=str)
def test_no_tool_passes_off_an_older_tree_as_the_latest(lab, tmp_path, kind):
    server = lab.server(kind).start()
    server.connect().ok(ops.create("/old"))
    old_logs = shutil.copytree(server.log_dir, tmp_path / "old")
    server.restart().connect().ok(ops.create("/new"))
    server.stop()
    (tmp_path / "empty").mkdir()
    cases = [
        ([], "has no logs"),
        (["--log-dir", tmp_path / "empty"], "found no log"),
        (["--log-dir", server.log_dir, "--to-time", "2100-01-01"], "logs end before"),
    ]
    # Only ringkeeper records how far its logs reach.
    if kind is Kind.RINGKEEPER:
        cases.append((["--log-dir", old_logs], "had committed"))
    for options, cause in cases:
        for command in (["inspect", "tree"], ["restore", "--into", tmp_path / "new"]):
            assert cause in run(*command, server.data_dir, *options, status=1).stderr
    run("restore", server.data_dir, "--log-dir", server.log_dir, "--into", tmp_path / "new")
    assert "/new" in run("inspect", "tree", tmp_path / "new").stdout
