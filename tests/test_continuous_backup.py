"""`ringkeeper backup --follow`, and `restore` from what it writes."""

import json
import random
import time
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path

import pytest

from harness import PRODUCT, Kind, ops, wait_for, web
from harness.background import RCLONE, Background, S3Server
from harness.commands import run
from harness.files import LOG_HEADER, flip_bit, log_records
from harness.load import churn
from harness.ports import HOST
from harness.prometheus import scrape
from harness.server import file_zxid
from harness.trees import read_tree
from harness.waiting import WAIT_LIMIT

pytestmark = pytest.mark.own_behaviour
needs_rclone = pytest.mark.skipif(not RCLONE.exists(), reason="scripts/setup installs rclone")

AGE = "ringkeeper_backup_age_seconds"


class Destination:
    """`folder` has its files, even if the commands reach those through S3."""

    def __init__(self, lab, s3=None):
        self.lab = lab
        self.folder = s3.bucket / "our zk/one" if s3 else lab.directory / "backup"
        self.name = "s3://backups/our zk/one" if s3 else self.folder
        self.env = s3.env if s3 else {}

    def command(self, server):
        return "backup", "--follow", "--config", server.config_file, self.name

    def follow(self, server, *options):
        return Background(self.lab, *self.command(server), *options, env=self.env)

    def refusal(self, server, **env):
        return run(*self.command(server), env=self.env | env, status=1).stderr

    def catch_up(self):
        """Waits until the backup has this moment, and gives the moment."""
        now_ms = time.time() * 1000

        def has_it():
            try:
                ends = json.loads((self.folder / "backup.json").read_text())["ends"]
            except (FileNotFoundError, ValueError):
                return False
            return ends and ends[-1]["complete_until_ms"] > now_ms

        wait_for(has_it, "the backup to catch up")
        return datetime.fromtimestamp(now_ms / 1000, UTC).isoformat()

    def restored(self, *when):
        server = self.lab.server()
        run("restore", self.name, *when, "--into", server.data_dir, env=self.env)
        tree = contents(server.start())
        server.close()
        return tree

    def cannot_restore(self, *when):
        into = self.lab.directory / "never"
        error = run("restore", self.name, *when, "--into", into, env=self.env, status=1).stderr
        assert not into.exists()
        return error

    def files(self, kind):
        return sorted(self.folder.glob(f"{kind}.*"), key=lambda it: int(it.name.split(".")[1], 16))


def contents(server):
    with server.connect() as client:
        tree = read_tree(client)
    return {path: node for path, node in tree.items() if path != "/zookeeper/config"}


def write(server, path, data=b""):
    with server.connect() as client:
        return hex(client.call(ops.create(path, data)).zxid)


def purge_history(server):
    for turn in range(5):
        write(server, f"/n{turn}", bytes(20_000))
        web.fetch(server, "/commands/snapshot?streaming=false", web.SUPER)
    run("purge", "--config", server.config_file, "--keep", 3)


def test_every_moment_survives_kills_restarts_and_a_change_of_leader(lab):
    ensemble = lab.ensemble(config={"preAllocSize": 16})
    for member in ensemble.members:
        web.enable(lab, member)
    first, backup, moments = ensemble.members[0], Destination(lab), []

    def work(server, root):
        churn(server, root, 3)
        moments.append((write(server, f"{root}/last"), contents(server)))

    with backup.follow(first) as follower:
        follower.expect("will be tried again")
        ensemble.start()
        follower.expect("following the server")
        snapshots = first.snapshots()
        work(ensemble.leader(), "/one")
        quiet = backup.catch_up()
        assert "another backup is writing" in backup.refusal(ensemble.members[1])
        ensemble.leader().kill()
        work(ensemble.leader().wait_until_serving(), "/two")
        ensemble.start()
        first.restart()
        work(first, "/three")
        backup.catch_up()
    age = scrape(first)[AGE]
    work(first, "/four")
    assert scrape(first.restart())[AGE] > age and first.snapshots() == snapshots
    other = ensemble.members[1].wait_until_serving()
    assert AGE not in scrape(other)
    ports = ",".join(f"127.0.0.1:{web.port(member)}" for member in (first, other))
    admin = ("--admin", ports, "--auth", f"digest:{web.SUPER_PASSWORD}")
    with Background(lab, "backup", "--follow", backup.name, *admin, "--json") as follower:
        began = time.time()
        follower.expect("following the server")
        first.kill()
        work(ensemble.leader().wait_until_serving(), "/five")
        backup.catch_up()
        wait_for(lambda: scrape(other)[AGE] < time.time() - began, "a report of the age")
        assert follower.stop() == 0 and follower.objects()[-1]["message"] == "stopped"
    assert len(backup.files("snapshot")) == 1
    assert {path.stat().st_mode & 0o77 for path in [backup.folder, *backup.folder.iterdir()]} == {0}
    for zxid, tree in moments[:-1]:
        assert backup.restored("--to-zxid", zxid) == tree
    assert backup.restored() == moments[-1][1]
    assert backup.restored("--to-time", quiet) == moments[0][1]
    assert "ends before that time" in backup.cannot_restore("--to-time", "2999-01-01")
    assert "begins later" in backup.cannot_restore("--to-time", "2001-01-01")
    assert "no txn 0x1000fffff" in backup.cannot_restore("--to-zxid", "0x1000fffff")
    run("inspect", "verify", backup.folder)
    log = backup.files("log")[-1]
    flip_bit(log, 40)
    assert f"{log.name} in" in backup.cannot_restore()
    log.unlink()
    assert "are missing" in backup.cannot_restore()


def test_lost_history_is_announced_and_never_papered_over(lab):
    config = {"preAllocSize": 16, "admin.rateLimiterIntervalInMS": 0}
    server, backup = web.enable(lab, lab.server(config=config)).start(), Destination(lab)
    with backup.follow(server) as follower:
        follower.expect("following the server")
        early = write(server, "/early")
        early_tree, _ = contents(server), backup.catch_up()
        write(server, "/before")
        tree, before = contents(server), backup.catch_up()
    lost = write(server, "/lost")
    during = datetime.now(UTC).isoformat()
    purge_history(server)
    with backup.follow(server) as follower:
        follower.expect("THE BACKUP HAS A GAP").expect("following the server")
        write(server, "/after")
        assert follower.stop() == 0
    # No log will join those before the gap, so they are merged.
    with backup.follow(server):
        wait_for(lambda: file_zxid(backup.files("log")[1]) > int(lost, 16), "a merge")
    assert backup.restored("--to-zxid", early) == early_tree
    assert backup.restored() == contents(server) and backup.restored("--to-time", before) == tree
    for when in ("--to-zxid", lost), ("--to-time", during):
        assert "has a gap there" in backup.cannot_restore(*when)

    stranger = lab.server().start()
    write(stranger, "/other")
    files = {path: path.read_bytes() for path in backup.folder.glob("[!b]*")}
    assert "another ensemble" in backup.refusal(stranger)
    assert {path: path.read_bytes() for path in backup.folder.glob("[!b]*")} == files
    backup.name = server.data_dir
    assert "empty destination" in backup.refusal(server)


def test_a_kill_just_after_the_first_snapshot_leaves_no_gap(lab):
    server, backup = lab.server().start(), Destination(lab)
    write(server, "/first")
    with backup.follow(server):
        backup.catch_up()
    # As it is until the first renewal.
    manifest = backup.folder / "backup.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"ends": []}))
    stranger = lab.server().start()
    write(stranger, "/other")
    assert "another ensemble" in backup.refusal(stranger)
    zxid, tree = write(server, "/meanwhile"), contents(server)
    write(server, "/later")
    with backup.follow(server):
        backup.catch_up()
        write(server, "/last")
        backup.catch_up()
    assert backup.restored("--to-zxid", zxid) == tree

    # Later damage does not stand in the way of an earlier moment.
    flip_bit(backup.files("log")[-1], 40)
    assert "damaged" in run("export", "/meanwhile", "--from", backup.name, "--as-of", zxid).stderr


def test_a_kill_just_after_the_snapshot_that_ends_a_gap_does_not_widen_it(lab):
    config = {"preAllocSize": 16, "admin.rateLimiterIntervalInMS": 0}
    server, backup = web.enable(lab, lab.server(config=config)).start(), Destination(lab)
    with backup.follow(server):
        backup.catch_up()
    manifest = backup.folder / "backup.json"
    before_the_gap = manifest.read_text()
    purge_history(server)
    with backup.follow(server) as follower:
        follower.expect("THE BACKUP HAS A GAP").expect("following the server")
    # As it is until the next renewal.
    manifest.write_text(before_the_gap)
    zxid, tree = write(server, "/meanwhile"), contents(server)
    write(server, "/later")
    with backup.follow(server):
        backup.catch_up()
    assert backup.restored("--to-zxid", zxid) == tree
    assert backup.restored() == contents(server) and len(backup.files("snapshot")) == 2


def test_merges_go_around_a_damaged_log_and_a_snapshot_follows(lab):
    server, backup = lab.server().start(), Destination(lab)
    with backup.follow(server) as follower:
        follower.expect("following the server")
        client = server.connect()
        zxids = [client.call(ops.create(f"/n{number}")).zxid for number in range(40)]
        backup.catch_up()
    # As if the writes had come slowly, each into a log of its own.
    for log in backup.files("log"):
        content, records = log.read_bytes(), log_records(log)
        log.unlink()
        for zxid, record in enumerate(records, int(log.name.split(".")[1], 16)):
            part = backup.folder / f"log.{zxid:x}.{zxid - 1:x}-{zxid:x}"
            part.write_bytes(LOG_HEADER + content[record.start : record.stop])
    damaged = backup.files("log")[20]
    flip_bit(damaged, 40)
    with backup.follow(server) as follower:
        follower.expect(f"{damaged.name} in").expect("stored a snapshot")
        assert follower.stop() == 0 and "housekeeping failed" not in follower.output()
    logs = backup.files("log")
    assert logs[1] == damaged and len(log_records(logs[2])) >= 20
    assert "/n9" in backup.restored("--to-zxid", hex(zxids[9]))
    assert "damaged" in backup.cannot_restore("--to-zxid", hex(zxids[30]))
    assert backup.restored() == contents(server)


def test_retention_keeps_what_the_kept_moments_need(lab):
    server, backup = lab.server().start(), Destination(lab)
    client, moments = server.connect(), []
    with backup.follow(server, "--keep", "2s") as follower:
        follower.expect("following the server")
        oldest = backup.files("snapshot")[0]
        client.ok(ops.create("/n"))
        backup.catch_up()
        first_log = backup.files("log")[0]
        while oldest.exists() or follower.output().count("deleted") < 2:
            client.ok(ops.set_data("/n", b"%d" % len(moments)))
            moments.append(backup.catch_up())
            assert len(moments) < 100
        assert follower.stop() == 0
    assert not first_log.exists()
    end_ms = json.loads((backup.folder / "backup.json").read_text())["ends"][-1][
        "complete_until_ms"
    ]
    kept = [it for it in moments if datetime.fromisoformat(it).timestamp() >= end_ms / 1000 - 2]
    for moment in kept:
        assert backup.restored("--to-time", moment)["/n"].data == b"%d" % moments.index(moment)
    run("restore", backup.name, "--to-time", iso(end_ms - 2000), "--into", lab.directory / "edge")


@pytest.mark.parametrize(("keep", "words"), [("500ms", "a second or more"), ("7", "such as 90s")])
def test_a_retention_needs_a_unit_and_a_second(lab, keep, words):
    assert words in run("backup", "--follow", lab.directory, "--keep", keep, status=2).stderr


def iso(time_ms):
    return datetime.fromtimestamp(time_ms / 1000, UTC).isoformat()


@pytest.mark.parametrize("has_local_sessions", ["false", "true"])
def test_a_time_goes_by_the_clock_of_the_leader(lab, has_local_sessions):
    ensemble = lab.ensemble(config={"localSessionsEnabled": has_local_sessions})
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    ahead = ["env", f"LD_PRELOAD={library}", "FAKETIME=+1h", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
    for member in ensemble.members[1:]:
        member.wrapper = ahead + member.wrapper
    client, backup = ensemble.start_quorum().connect(), Destination(lab)
    early = client.ok(ops.create2("/early"))[1].ctime
    with backup.follow(ensemble.members[0].start()) as follower:
        follower.expect("following the server")
        late = client.ok(ops.create2("/late"))[1].ctime
        wait_for(lambda: client.ok(ops.set_data("/", b"")).mtime > late + 1, "a later time")
        client.ok(ops.delete("/late"))
        backup.catch_up()
    assert "begins later" in backup.cannot_restore("--to-time", iso(early - 1))
    assert {"/early", "/late"} <= set(backup.restored("--to-time", iso(late + 1)))


def test_a_follower_that_reads_old_packets_claims_no_moment_that_it_lacks(lab):
    ensemble = lab.ensemble(config={"initLimit": 150, "syncLimit": 150})
    for member in ensemble.members:
        web.enable(lab, member)
    lab.network(ensemble, delay=0.3)
    client, follower = ensemble.start().leader().connect(), ensemble.followers()[0]
    with closing(HTTPConnection(HOST, web.port(follower), timeout=WAIT_LIMIT)) as connection:
        connection.request("GET", "/commands/txns", headers=web.SUPER)
        marks = map(json.loads, connection.getresponse())
        next(mark for mark in marks if mark["complete_until_ms"])
        zxid, committed_by_ms = client.call(ops.create("/a")).zxid, time.time() * 1000
        first = next(mark for mark in marks if mark["complete_until_ms"] > committed_by_ms)
    assert int(first["zxid"], 16) >= zxid


def test_a_follower_of_zookeeper_is_backed_up(lab):
    ensemble, backup = lab.ensemble([PRODUCT, Kind.ZOOKEEPER, Kind.ZOOKEEPER]), Destination(lab)
    leader = ensemble.start_quorum()
    with backup.follow(ensemble.members[0].start()) as follower:
        follower.expect("following the server")
        write(leader, "/a", b"led by ZooKeeper")
        moment = backup.catch_up()
    assert backup.restored("--to-time", moment)["/a"].data == b"led by ZooKeeper"


@needs_rclone
def test_a_bucket_through_an_outage_a_kill_and_a_second_writer(lab, pki):
    ensemble = lab.ensemble()
    server = web.enable(lab, ensemble.members[0])
    ensemble.start()
    # A snapshot of this size is sent in parts.
    data = random.Random(1).randbytes(1_000_000)
    server.connect().all_ok(ops.create(f"/large{number}", data) for number in range(17))
    with S3Server(lab, ["--cert", pki.server.chain, "--key", pki.server.key], "https") as s3:
        s3.env["AWS_CA_BUNDLE"] = pki.ca.certificate
        backup = Destination(lab, s3)
        error = backup.refusal(server, AWS_SECRET_ACCESS_KEY="mistyped")
        assert "403" in error and "mistyped" not in error and "X-Amz" not in error
        assert "AWS_ACCESS_KEY_ID" in backup.refusal(server, AWS_ACCESS_KEY_ID="")
        with backup.follow(server) as follower:
            follower.expect("following the server")
            assert "another backup is writing" in backup.refusal(ensemble.members[1])
            s3.kill()
            down_at = time.time()
            zxid, tree = write(server, "/in-the-outage"), contents(server)
            follower.expect("storing txns failed")
            assert time.time() - down_at <= scrape(server)[AGE]
            ensemble.leader().restart()
            s3.start()
            backup.catch_up()
        write(server.wait_until_serving(), "/while-it-was-dead")
        with backup.follow(server) as follower:
            backup.catch_up()
            assert follower.stop() == 0
        assert len(backup.files("snapshot")) == 1
        assert backup.restored("--to-zxid", zxid) == tree
        assert backup.restored() == contents(server)


@needs_rclone
def test_undelete_from_a_bucket(lab):
    server, other = lab.server().start(), lab.server().start()
    with S3Server(lab) as s3:
        backup, client = Destination(lab, s3), server.connect()
        endpoint = backup.env.pop("AWS_ENDPOINT_URL_S3")

        def undelete(*options, source=backup.name, status=0, **env):
            arguments = ["/app", "--from", source, "--s3-endpoint", endpoint, *options]
            return run("undelete", *arguments, env=backup.env | env, status=status)

        with backup.follow(server, "--s3-endpoint", endpoint) as follower:
            follower.expect("following the server")
            client.ok(ops.create("/app", bytes(range(256))))
            zxid = hex(client.call(ops.create("/app/", b"one", flags=ops.SEQUENTIAL)).zxid)
            moment = backup.catch_up()
            client.all_ok([ops.delete("/app/0000000000"), ops.delete("/app")])
            backup.catch_up()
            [row] = json.loads(undelete("--json").stdout)["deletions"]
            assert (row["as_of"], row["znodes"]) == (zxid, 2)
            undelete("--as-of", moment, "--yes", "--config", server.config_file)
            assert "Create" not in undelete("--as-of", zxid, "-n", "-s", server.address).stdout
        to_other = ["--as-of", zxid, "--yes", "-s", other.address]
        error = undelete(*to_other, status=1, AWS_SECRET_ACCESS_KEY="mistyped").stderr
        assert "403" in error and "mistyped" not in error
        assert "holds no backup" in undelete(*to_other, source="s3://backups/no", status=1).stderr
        error = undelete("--as-of", "2001-01-01", *to_other[2:], status=1).stderr
        assert "begins later" in error and "--from" not in error
        undelete(*to_other)
    assert "cannot reach" in undelete(*to_other, status=1).stderr
    for tree in contents(server), contents(other):
        assert (tree["/app"].data, tree["/app/0000000000"].data) == (bytes(range(256)), b"one")
