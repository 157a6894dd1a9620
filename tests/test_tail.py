"""`ringkeeper tail`, and the same over HTTP."""

import base64
import json
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from harness import Acl, ops, wait_for, web
from harness.background import Background
from harness.commands import report_lines, run
from harness.ports import HOST
from harness.records import ALL, READ
from harness.replicas import has_logged, syncs
from harness.server import file_zxid
from harness.waiting import WAIT_LIMIT

pytestmark = pytest.mark.own_behaviour


def past(server, path, first, last):
    span = ("--from-zxid", hex(first), "--to-zxid", hex(last))
    return report_lines("tail", path, "--config", server.config_file, *span)


def follow(lab, server, path):
    command = Background(lab, "tail", path, "--config", server.config_file, "--json")
    return command.expect("following from")


def changes(txns):
    return [(change["op"], change["path"]) for txn in txns for change in txn["changes"]]


def refusal(server, query):
    reply = web.fetch(server, f"/commands/tail?{query}", web.SUPER)
    return reply.status, reply.json()["reason"]


def test_every_kind_of_change_under_the_path_and_no_other(lab):
    properties = {"znode.container.checkIntervalMs": 50}
    config = {"extendedTypesEnabled": "true", "preAllocSize": 64}
    server = web.enable(lab, lab.server(config=config, properties=properties)).start()
    client, brief = server.connect(), server.connect()
    binary = bytes(range(256)) * 3000
    acl = [Acl(ALL, "world", "anyone"), Acl(READ, "digest", "a,b:hash")]
    with follow(lab, server, "/app") as live:
        client.all_ok([ops.create("/app", None), ops.create("/apple")])
        client.all_ok([ops.set_data("/app", binary), ops.set_acl("/app", acl)])
        parts = ops.create("/app/a", b"\x1b[2J\n"), ops.create("/b"), ops.delete("/app/a")
        client.ok(ops.multi(ops.check("/app"), *parts))
        client.call(ops.multi(ops.create("/app/never"), ops.delete("/absent")))
        brief.all_ok([ops.create(path, flags=ops.EPHEMERAL) for path in ("/app/e", "/e")])
        brief.ok(ops.close_session())
        client.all_ok([ops.create_container("/app/c"), ops.create("/app/c/x")])
        client.ok(ops.delete("/app/c/x"))
        live.expect("reaped")
        client.ok(ops.create_ttl("/app/t", ttl_ms=1))
        txns = live.expect("reaped", 2).objects()
    assert changes(txns) == [
        *[(op, "/app") for op in ("create", "setData", "setAcl")],
        *[(op, f"/app/{name}") for name in "ae" for op in ("create", "delete")],
        *[("create", "/app/c"), ("create", "/app/c/x"), ("delete", "/app/c/x")],
        *[("delete", "/app/c"), ("create", "/app/t"), ("delete", "/app/t")],
    ]
    flat = [change for txn in txns for change in txn["changes"]]
    assert "data" not in flat[0] and base64.b64decode(flat[1]["data_base64"]) == binary
    assert flat[2]["acl"][1] == {"scheme": "digest", "id": "a,b:hash", "perms": "r"}
    kinds = [flat[at]["kind"] for at in (0, 5, 7, 11)]
    assert kinds == ["persistent", "ephemeral", "container", "ttl"]
    assert (txns[3]["op"], flat[6]["cause"]) == ("multi", "sessionClosed")
    zxids = [int(txn["zxid"], 16) for txn in txns]
    assert past(server, "/app", 0, zxids[-1]) == txns
    assert past(server, "/app", zxids[3], zxids[5]) == txns[3:6]
    span = f"from_zxid={zxids[3] + 1:#x}&to_zxid={zxids[-1]:#x}"
    body = web.fetch(server, f"/commands/tail?path=/app&{span}", web.SUPER).body
    first, *middle, last = map(json.loads, body.splitlines())
    assert [line for line in middle if line["type"] == "txn"] == txns[4:]
    assert (first["type"], last["type"], last["zxid"]) == ("heartbeat", "heartbeat", hex(zxids[-1]))
    span = ("--from-zxid", hex(zxids[3]), "--to-zxid", hex(zxids[3]))
    text = run("tail", "/app", "--config", server.config_file, *span).stdout
    assert text.count("\n") == 2 and "\x1b" not in text and " delete /app/a" in text


def test_ephemerals_that_the_log_does_not_name(lab):
    server = lab.server(config={"closeSessionTxn.enabled": "false"}).start()
    client = server.connect()
    before = client.call(ops.create("/before", flags=ops.EPHEMERAL)).zxid
    with follow(lab, server, "/") as live:
        client.all_ok([ops.create(path, flags=ops.EPHEMERAL) for path in ("/after", "/gone")])
        client.ok(ops.delete("/gone"))
        last = client.call(ops.close_session()).zxid
        close = live.expect("closeSession").objects()[-1]
    assert changes([close]) == [("delete", "/after"), ("delete", "/before")]
    assert "incomplete" not in close and past(server, "/", 0, last)[-1] == close
    assert past(server, "/", before + 1, last)[-1]["incomplete"]


def test_no_gap_and_no_discarded_txn_over_a_change_of_leader(lab):
    ensemble = lab.ensemble(config={"preAllocSize": 64, "syncLimit": 150}).start()
    old, others = ensemble.leader(), ensemble.followers()
    client = old.connect()
    paths = [f"/n{number}" for number in range(200)]
    with follow(lab, old, "/") as on_old, follow(lab, others[0], "/") as on_other:
        client.all_ok(ops.create(path, bytes(1000)) for path in paths[:100])
        on_other.expect('"/n99"')
        for member in others:
            member.pause()
        client.send(ops.create("/discarded"))
        wait_for(lambda: has_logged(old, "/discarded"), "the txn to be logged")
        cut_off_ms = time.time() * 1000
        with Background(
            lab, "tail", "-c", old.config_file, "--from-zxid", "0x0", "--json", "--heartbeats"
        ) as meanwhile:
            assert "discarded" not in meanwhile.expect("heartbeat", 2).output()
            # The others could be committing by now.
            assert (meanwhile.objects()[-1].get("complete_until_ms") or 0) < cut_off_ms + 900
        old.pause()
        for member in others:
            member.kill()
        for member in others:
            member.launch()
        client = ensemble.leader(others).connect()
        client.all_ok(ops.create(path, bytes(1000)) for path in paths[100:])
        old.resume()
        txns = on_old.expect('"/n199"').objects()
        assert changes(txns) == [("create", path) for path in paths]
        assert on_other.expect('"/n199"').objects() == txns
    for member in ensemble.members:
        assert past(member, "/", int(txns[99]["zxid"], 16) + 1, client.last_zxid) == txns[100:]


def test_history_that_is_purged_or_came_in_a_snapshot_is_an_error(lab):
    ensemble = lab.ensemble(config={"preAllocSize": 16, "admin.rateLimiterIntervalInMS": 0})
    for member in ensemble.members:
        web.enable(lab, member)
    leader, late = ensemble.start_quorum(), ensemble.members[0]
    client = leader.connect()
    for turn in range(5):
        client.all_ok(ops.create(f"/n{turn}-{number}", bytes(3000)) for number in range(10))
        web.fetch(leader, "/commands/snapshot?streaming=false", web.SUPER)
    run("purge", "--config", leader.config_file, "--keep", 3)
    oldest = file_zxid(leader.txn_logs()[0])
    assert refusal(leader, f"from_zxid={oldest - 1:#x}") == (410, "history_gone")
    error = run("tail", "-c", leader.config_file, "--from-zxid", "0x1", status=1).stderr
    assert "is gone" in error and hex(oldest) in error
    assert past(leader, "/", oldest, oldest)[0]["zxid"] == hex(oldest)
    assert syncs(late.start()) == ["Snap"]
    synced = client.last_zxid
    assert refusal(late, f"from_zxid={synced:#x}") == (410, "history_gone")
    client.ok(ops.create("/later"))
    assert refusal(late, f"from_zxid={synced:#x}") == (410, "history_gone")
    assert changes(past(late, "/", synced + 1, synced + 1)) == [("create", "/later")]


def test_bad_arguments_other_histories_and_too_many_streams_are_refused(lab):
    server = web.enable(lab, lab.server()).start()
    zxid = server.connect().call(ops.create("/a")).zxid
    for query in "path=app", "from_zxid=12", "from-zxid=0x1", "history=x":
        assert refusal(server, query) == (400, "bad_request")
    assert refusal(server, "history=1234-0") == (409, "other_history")
    assert refusal(server, f"from_zxid={zxid + 1:#x}&previous_time_ms=5") == (409, "other_history")
    assert refusal(server, "from_zxid=0x500000001") == (409, "ahead")

    def stream(stack):
        connection = HTTPConnection(HOST, web.port(server), timeout=WAIT_LIMIT)
        stack.enter_context(closing(connection)).request("GET", "/commands/tail", None, web.SUPER)
        return stack.enter_context(connection.getresponse())

    with ExitStack() as stack:
        streams = [stream(stack) for _ in range(32)]
        assert refusal(server, "") == (503, "too_many_streams")
        assert [json.loads(streams[0].readline())["zxid"] for _ in range(2)] == [hex(zxid)] * 2
    with ExitStack() as stack:
        wait_for(lambda: stream(stack).status == 200, "a stream's place to be free")
