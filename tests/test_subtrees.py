"""`ringkeeper export`, `import` and `undelete`."""

import json
import subprocess
from datetime import UTC, datetime

import pytest

from harness import PRODUCT, Acl, Err, Kind, ops, wait_for, web
from harness.background import Background
from harness.commands import Terminal, report, run
from harness.programs import RINGKEEPER
from harness.records import ALL, OPEN, READ, digest_id
from harness.trees import SUPERUSER, SUPERUSER_CONFIG, read_all, read_tree
from harness.waiting import WAIT_LIMIT

pytestmark = pytest.mark.own_behaviour

X509 = {"authProvider.x509": "org.apache.zookeeper.server.auth.X509AuthenticationProvider"}
CONFIG = {**SUPERUSER_CONFIG, **X509, "extendedTypesEnabled": "true"}
AS_SUPER = ["--auth", f"digest:{SUPERUSER}"]
CLOSED = [Acl(READ, "x509", "CN=a,OU=b"), Acl(ALL, "digest", digest_id("amy:hunter2"))]
ODD = '/app/closed/ a "b" \\ é,\u4e2d=%2F'
HOUR = 3_600_000


def superuser(server):
    client = server.connect()
    client.ok(ops.auth(SUPERUSER))
    return client


def local(server):
    return ["--config", server.config_file]


def plant(server):
    """Makes /app, with all that is hard to carry. The next number in /app/queue is 7."""
    client = superuser(server)
    largest = "/app/closed/largest"
    client.all_ok(
        [
            ops.create("/app", b"text\n"),
            ops.create("/app/null", None),
            ops.create("/app/closed", bytes(range(256)), CLOSED),
            ops.create(ODD, b"", [Acl(0, "world", "anyone")]),
            ops.create(largest, b"", CLOSED),
            ops.set_data(largest, b"\xff" * (0xFFFFF - 20 - len(largest))),
            ops.create_container("/app/container"),
            ops.create_ttl("/app/ttl", ttl_ms=HOUR),
            ops.create("/app/mine", flags=ops.EPHEMERAL),
            ops.create("/app/queue", acl=CLOSED),
            *[ops.create("/app/queue/q", flags=ops.SEQUENTIAL)] * 7,
            *[ops.delete(f"/app/queue/q{number:010}") for number in (0, 1, 5, 6)],
            *[ops.create("/app" + "/d" * depth) for depth in range(1, 200)],
        ]
    )
    return client


def contents(server, root="/app"):
    """What is carried, by the path below `root`."""
    with superuser(server) as client:
        tree = read_tree(client, root)
    kept = {path: node for path, node in tree.items() if not node.stat.owner}
    return {path.removeprefix(root): (node.data, node.acl) for path, node in kept.items()}


def next_number(server, parent):
    return int(superuser(server).ok(ops.create(f"{parent}/", flags=ops.SEQUENTIAL))[-10:])


def kinds(server, root):
    lines = map(json.loads, run("export", root, *local(server)).stdout.splitlines())
    return [(line.get("container"), line.get("ttl_ms")) for line in lines if "path" in line]


def delete_all(client, root):
    """Gives the zxid before the first delete."""
    paths = sorted(read_tree(client, root), reverse=True)
    first = client.call(ops.delete(paths[0]))
    client.all_ok(map(ops.delete, paths[1:]))
    return first.zxid - 1


def test_a_subtree_goes_to_zookeeper_and_back(lab):
    ours, theirs = lab.server(config=CONFIG), lab.server(Kind.ZOOKEEPER, CONFIG).launch()
    plant(ours.start())
    there, back = lab.directory / "there", lab.directory / "back"
    exported = report("export", "/app", there, *local(ours))
    assert exported["ephemerals_left_out"] == 1 and there.stat().st_mode & 0o077 == 0
    assert "--force" in run("export", "/app", there, *local(ours), status=1).stderr

    # No login: the ACLs would forbid creating the children.
    to_theirs = ["--servers", theirs.wait_until_serving().address]
    run("import", there, "--yes", *to_theirs)
    assert contents(theirs) == contents(ours)
    assert report("import", there, *to_theirs, *AS_SUPER)["same"] == exported["znodes"]

    refusal = run("export", "/app", back, *to_theirs, status=1).stderr
    assert "/app/closed" in refusal and not back.exists()
    partial = report("export", "/app", back, "--skip-unreadable", *to_theirs, status=3)
    assert partial["unreadable"] == ["/app/closed", "/app/queue"]
    run("export", "/app", back, "--force", *to_theirs, *AS_SUPER)
    run("import", back, "--to", "/b/p", "--yes", *local(ours))
    files = ["--from", theirs.data_dir, "--log-dir", theirs.log_dir]
    piped = run("export", "/app", *files).stdout
    run("import", "-", "--to", "/b/f", "--yes", *local(ours), stdin=piped)

    assert contents(ours, "/b/p") == contents(ours, "/b/f") == contents(ours)
    assert kinds(ours, "/b/f") == kinds(ours, "/app")
    assert {(True, None), (None, HOUR)} < set(kinds(ours, "/app"))
    assert next_number(theirs, "/app/queue") == next_number(ours, "/b/p/queue") == 7


def test_a_hidden_digest_is_not_exported_as_if_it_were_whole(lab):
    server = lab.server().start()
    server.connect().ok(ops.create("/a", acl=[Acl(READ, "world", "anyone"), CLOSED[1]]))
    assert "no permission" in run("export", "/a", "-s", server.address, status=1).stderr
    done = run("export", "/a", "-s", server.address, "--auth", "digest:amy:hunter2")
    assert CLOSED[1].id in done.stdout


def export_file(lab, *znodes, root="/app", count=None):
    header = {"format": "ringkeeper-export", "version": 1, "root": root, "time": "", "zxid": None}
    acl = [{"scheme": "world", "id": "anyone", "perms": "cdrwa"}]
    end = {"end": {"znodes": len(znodes) if count is None else count}}
    file = lab.directory / "export"
    lines = [header, *({"acl": acl, **znode} for znode in znodes), end]
    file.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return file


def test_nothing_is_written_of_a_file_that_cannot_be_imported_whole(lab):
    server = lab.server().start()
    top, x509 = {"path": "/app"}, [{"scheme": "x509", "id": "CN=a", "perms": "r"}]
    for last, words in [
        ({"path": "/app/a/b"}, "after its parent"),
        ({"path": "/app"}, "twice"),
        ({"path": "/other"}, "not below its root"),
        ({"path": "/app/a", "data_base64": "!"}, "line 3"),
        ({"path": "/app/a", "date": ""}, "unknown field"),
        ({"path": "/app/a", "acl": x509}, "authProvider"),
        ({"path": "/app/a", "ttl_ms": 5}, "extendedTypesEnabled"),
        ({"path": "/app/a", "data": "x" * (1 << 20)}, "jute.maxbuffer"),
    ]:
        file = export_file(lab, top, last)
        assert words in run("import", file, "--yes", *local(server), status=1).stderr
    file = export_file(lab, top, count=2)
    assert "counts 2" in run("import", file, "--yes", *local(server), status=1).stderr
    assert server.connect().call(ops.exists("/app")).err == Err.NO_NODE


def test_an_import_asks_first_and_overwrites_only_when_told(lab):
    server = lab.server(config=SUPERUSER_CONFIG).start()
    client = superuser(server)
    client.all_ok([ops.create("/app", b"new", CLOSED[1:]), ops.create("/app/extra")])
    client.ok(ops.create("/app/lock", flags=ops.EPHEMERAL))
    paths = ["/app", "/app/a", "/app/b", "/app/lock", "/app/lock/below"]
    file = export_file(lab, *({"path": path, "data": "old"} for path in paths))
    before = read_all(server)
    assert "--yes" in run("import", file, *local(server), status=1).stderr
    assert report("import", file, "--dry-run", *local(server))["create"] == ["/app/a", "/app/b"]
    assert read_all(server) == before

    with Terminal("import", file, "--overwrite", *local(server)) as terminal:
        terminal.expect("/app (other data and ACL)")
        terminal.expect("[y/N]")
        # The user has not seen these.
        client.all_ok([ops.set_data("/app", b"newer"), ops.create("/app/b", b"newer")])
        terminal.type("y\n")
        assert terminal.wait() == 3
    found = contents(server)
    assert [found[path][0] for path in ("", "/a", "/b")] == [b"newer", b"old", b"newer"]

    kept = report("import", file, "--overwrite", "--yes", *local(server), status=3)["keep"]
    assert [row["path"] for row in kept] == paths[3:]
    old = (b"old", list(OPEN))
    assert contents(server) == {"": old, "/a": old, "/b": old, "/extra": (b"", list(OPEN))}


def test_a_high_counter_takes_one_txn_that_zookeeper_applies_too(lab):
    kinds = [Kind.ZOOKEEPER, PRODUCT, PRODUCT]
    ensemble = lab.ensemble(kinds, config=SUPERUSER_CONFIG)
    leader, java = ensemble.start_quorum(), ensemble.start().members[0]
    file = export_file(lab, {"path": "/app", "next_sequence": 2_000_000_000})
    run("import", file, "--yes", *local(ensemble.members[1]))
    assert read_all(java)["/app"] == read_all(leader)["/app"]
    assert next_number(java, "/app") == 2_000_000_000
    # Others cannot use up a parent's numbers.
    leader.connect().all_ok([ops.create("/b"), ops.create("/b/99.ringkeeper-counter")])
    assert next_number(leader, "/b") == 1


def test_an_interrupted_import_goes_on_and_outlasts_a_leader(lab):
    ensemble = lab.ensemble(config={**SUPERUSER_CONFIG, "enforceQuota": "true"}).start()
    leader, (follower, _) = ensemble.leader(), ensemble.followers()
    acl = [{"scheme": "ip", "id": "10.0.0.1", "perms": "r"}]
    names = [f"/{a}{b}" for a in range(50) for b in ["", *(f"/{b}" for b in range(200))]]
    znodes = [{"path": f"/app{name}", "data": name, "acl": acl} for name in ["", *names]]
    file, servers = export_file(lab, *znodes), f"{leader.address},{follower.address}"
    arguments = ["import", file, "--to", "/top/app", "--yes", "--servers", servers]

    run("shell", "-s", leader.address, stdin="create /top\nsetquota -N 500 /top\n")
    assert "hard quota" in run(*arguments, status=1).stderr
    assert leader.connect().call(ops.create("/top/app/intruder")).err == Err.NO_AUTH
    run("shell", "-s", leader.address, "delquota", "/top")

    with subprocess.Popen([RINGKEEPER, *arguments], stdout=subprocess.PIPE, text=True) as second:
        wait_for(lambda: int(follower.srvr().get("Node count", 0)) > 1000, "more znodes")
        leader.kill()
        assert "after an interrupted attempt" in second.communicate(timeout=WAIT_LIMIT)[0]
    # The first attempt's leaves are closed to the second, which therefore cannot compare them.
    assert second.returncode == 3
    ensemble.leader()
    assert report("import", file, "--to", "/top/app", *local(follower))["same"] == len(znodes)


def closed_file(lab, data, perms="r"):
    acl = [{"scheme": "ip", "id": "10.0.0.1", "perms": perms}]
    children = ({"path": f"/app/{number}"} for number in range(9))
    return export_file(lab, {"path": "/app", "data": data, "acl": acl}, *children)


def interrupt_import(lab):
    """Gives a server whose /top/app is unfinished, and the options that put a file there."""
    server = lab.server(config={**SUPERUSER_CONFIG, "enforceQuota": "true"}).start()
    options = ["--to", "/top/app", "--yes"]
    run("shell", "-s", server.address, stdin="create /top\nsetquota -N 4 /top\n")
    failed = run("import", closed_file(lab, "first"), *options, "-s", server.address, status=1)
    assert "hard quota" in failed.stderr
    run("shell", "-s", server.address, "delquota", "/top")
    return server, options


@pytest.mark.parametrize(("data", "perms"), [("second", "r"), ("first", "rw")])
def test_what_another_file_left_unfinished_is_not_overwritten_unasked(lab, data, perms):
    server, options = interrupt_import(lab)
    before, file = contents(server, "/top/app")[""], closed_file(lab, data, perms)
    plan = report("import", file, *options, *local(server), status=3)
    assert plan["finish"] == [] and "other content" in plan["keep"][0]["reason"]
    assert contents(server, "/top/app")[""] == before
    run("import", file, *options, "--overwrite", *local(server))
    found, acl = contents(server, "/top/app")[""]
    assert (found, [entry.id for entry in acl]) == (data.encode(), ["10.0.0.1"])


def test_other_content_is_told_why_it_cannot_finish_closed_znodes(lab):
    server, options = interrupt_import(lab)
    options += ["-s", server.address]
    refused = run("import", closed_file(lab, "second"), *options, status=1)
    for text in refused.stdout, refused.stderr:
        assert "left /top/app unfinished, only the same content" in text and "--overwrite" in text
    assert "same command again" not in refused.stderr
    run("import", closed_file(lab, "second"), *options, "--overwrite", *AS_SUPER)
    found = contents(server, "/top/app")
    assert (len(found), found[""][0], len(found[""][1])) == (10, b"second", 1)


def test_an_interrupted_undelete_finishes_its_closed_znodes(lab):
    server = lab.server(config={**SUPERUSER_CONFIG, "enforceQuota": "true"}).start()
    client, backups = superuser(server), lab.directory / "backups"
    client.all_ok([ops.create("/top"), ops.create("/top/app", acl=CLOSED[1:])])
    client.all_ok(ops.create(f"/top/app/{number}") for number in range(9))
    before = contents(server, "/top")
    run("backup", backups, *local(server))
    delete_all(client, "/top/app")
    arguments = ["/top/app", "--from", backups, "--as-of", "latest", "--yes", "-s", server.address]
    run("shell", "-s", server.address, "setquota", "-N", 4, "/top")
    error = run("undelete", *arguments, status=1).stderr
    assert "hard quota" in error and "--as-of 0x" in error
    run("shell", "-s", server.address, "delquota", "/top")
    run("undelete", *arguments)
    assert contents(server, "/top") == before


def test_a_deleted_subtree_comes_back_after_a_change_of_leader(lab):
    ensemble = lab.ensemble(config=CONFIG)
    for member in ensemble.members:
        web.enable(lab, member)
    leader, (one, other) = ensemble.start().leader(), ensemble.followers()
    client = plant(one)
    before = contents(one)
    last = client.ok(ops.create2("/last"))[1]
    moment = datetime.fromtimestamp(last.ctime / 1000, UTC).isoformat(timespec="milliseconds")
    wait_for(lambda: client.ok(ops.set_data("/last", b"")).mtime > last.ctime, "a later time")
    client.all_ok([ops.create("/app/queue/late", flags=ops.SEQUENTIAL)] * 3)
    as_of = delete_all(client, "/app")
    leader.kill()
    wait_for(lambda: ensemble.leader() and one.mode() and other.mode(), "a new leader")

    found = report("undelete", "/app", *local(one))["deletions"][-1]
    assert (found["as_of"], found["top"]) == (hex(as_of), "/app")
    assert found["session"] == hex(client.session.id)
    too_late = run("undelete", "/app", "--as-of", "0s ago", *local(one), status=1)
    assert f"use --as-of {as_of:#x}" in too_late.stderr
    half = run("undelete", "/app", "--as-of", hex(as_of + 5), "--dry-run", *local(one))
    assert "in the middle of a deletion" in half.stdout

    remote = ["--admin", f"127.0.0.1:{web.port(other)}", "--as-of", moment, "--yes"]
    assert "--auth" in run("undelete", "/app", *remote, status=1).stderr
    run("undelete", "/app/closed", *remote, *AS_SUPER)
    assert contents(one)[""] == before[""] and "/null" not in contents(one)
    run("undelete", "/app", *remote, *AS_SUPER)
    assert report("undelete", "/app", *remote, *AS_SUPER)["create"] == []
    assert contents(leader.start()) == before
    # Three numbers were handed out after that moment.
    assert next_number(one, "/app/queue") == 10


def test_history_that_is_gone_is_refused_and_a_backup_serves(lab):
    server = lab.server(config={**SUPERUSER_CONFIG, "snapCount": 10}).start()
    client, backups = server.connect(), lab.directory / "backups"
    early = client.call(ops.create("/app", b"backed up")).zxid
    run("backup", backups, *local(server))
    client.ok(ops.delete("/app"))
    wait_for(lambda: client.ok(ops.set_data("/", b"")) and len(server.snapshots()) > 6, "snapshots")
    run("purge", "--keep", 3, *local(server))
    for as_of, words in [
        (hex(early), "has no state as of"),
        ("2001-01-01 00:00", "the logs begin later"),
        ("2999-01-01 00:00", "in the future"),
        ("0x7f00000000", "after the last txn"),
    ]:
        assert words in run("undelete", "/app", "--as-of", as_of, *local(server), status=1).stderr
    run("undelete", "/app", "--from", backups, "--as-of", "latest", "--yes", *local(server))
    assert client.ok(ops.get_data("/app"))[0] == b"backed up"


def test_a_continuous_backup_has_the_deletion_and_the_later_numbers(lab):
    server, other = lab.server().start(), lab.server().start()
    client, backup = server.connect(), lab.directory / "backup"
    with Background(lab, "backup", "--follow", backup, *local(server)):
        wait_for(lambda: list(backup.glob("snapshot.*")), "the first snapshot")
        as_of = client.call(ops.create("/app", b"followed")).zxid
        client.ok(ops.create("/app/", flags=ops.SEQUENTIAL))
        before_deletion = delete_all(client, "/app")

        def deletions():
            listing = run("undelete", "/app", "--from", backup, "--json", status=None)
            rows = json.loads(listing.stdout)["deletions"] if listing.returncode == 0 else []
            return [(row["as_of"], row["znodes"]) for row in rows]

        wait_for(lambda: deletions() == [(hex(before_deletion), 2)], "the deletion in the backup")
    run("undelete", "/app", "--as-of", hex(as_of), "--from", backup, "--yes", "-s", other.address)
    assert contents(other) == {"": (b"followed", list(OPEN))}
    assert next_number(other, "/app") == 1
