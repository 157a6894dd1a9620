"""The audit log, the formats of the log, its rotation and its warnings."""

import json
import os
import re
import signal

import pytest

from harness import Acl, Expired, Kind, ops, wait_for, web
from harness.prometheus import scrape
from harness.records import ALL, READ, i32

own_behaviour = pytest.mark.own_behaviour

AUDIT = {"audit.enable": "true"}


def audit_lines(text):
    return re.findall(r"(?m)(INFO|ERROR) .*? ((?:session|user)=.*\bresult=\w+)$", text)


def json_lines(file):
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]]


def test_the_audit_log_is_zookeepers(lab):
    def audit_events(server):
        client = server.wait_until_serving().connect()
        client.ok(ops.auth("ann:hunter2"))
        requests = [
            ops.create("/a", b"classified"),
            ops.create("/a"),
            ops.create2("/a/s-", flags=ops.SEQUENTIAL),
            ops.create("/a/e", flags=ops.EPHEMERAL),
            ops.create_container("/c"),
            ops.create_ttl("/t", ttl_ms=600_000),
            ops.get_data("/a"),
            ops.sync(),
            ops.set_data("/a", b"classified"),
            ops.set_data("/a", b"", 7),
            ops.set_acl("/a", [Acl(ALL, "world", "anyone"), Acl(READ, "ip", "10.0.0.1")]),
            ops.multi(
                ops.check("/a"),
                ops.set_data("/a", b""),
                ops.create("/a/m-", flags=ops.SEQUENTIAL),
                ops.create_container("/c2"),
                ops.create("/a/x"),
                ops.delete("/a/x"),
            ),
            ops.multi(ops.create("/b"), ops.delete("/none")),
            ops.multi(),
            ops.delete("/none"),
            ops.delete("/t"),
            ops.reconfig(leaving="1"),
            ops.close_session(),
        ]
        for request in requests:
            client.call(request)
        server.wait_for_log("ephemeralZNodeDeletion")
        text = server.log().replace(f"{client.session.id:#x}", "ID")
        assert "hunter2" not in text and "classified" not in text
        # ZooKeeper lists a connection's identities in no fixed order.
        text = re.sub(r"(?<=user=)[^\t]*,[^\t]*", lambda m: str(sorted(m[0].split(","))), text)
        # Within a multi, it forgets the type of a sequential znode.
        return audit_lines(re.sub(r"(/a/m-\d+)\tznode_type=persistent_sequential", r"\1", text))

    config = AUDIT | {"extendedTypesEnabled": "true"}
    servers = [lab.server(Kind.ZOOKEEPER, config).launch(), lab.server(config=config).launch()]
    expected, actual = map(audit_events, servers)
    assert len(expected) > 15
    assert actual == expected
    assert servers[1].stop() == 0
    assert audit_lines(servers[1].log())[-1][1].endswith("operation=serverStop\tresult=invoked")


@own_behaviour
def test_a_client_cannot_forge_an_audit_line(lab):
    server = lab.server(config=AUDIT).start()
    client = server.connect()
    client.ok(ops.auth("eve\tresult=success\nINFO:x"))
    client.call(ops.delete("/x\tresult=success\r\n\x1b[2J"))
    server.stop()
    (line,) = (line for line in server.log().splitlines() if "eve" in line and "\t" in line)
    keys = [field.split("=")[0] for field in line.split("\t")[1:]]
    assert keys == ["user", "ip", "operation", "znode", "result"]
    assert line.endswith("znode=/x\\tresult=success\\r\\n\\u{1b}[2J\tresult=failure")


@own_behaviour
def test_a_write_is_audited_once_though_its_client_leaves_before_the_reply(lab):
    ensemble = lab.ensemble(config=AUDIT | {"syncLimit": 500}).start()
    leader, (near, far) = ensemble.leader(), ensemble.followers()
    client = near.connect()
    client.ok(ops.create("/e", flags=ops.EPHEMERAL))
    leader.pause()
    client.send(ops.create("/unseen"))
    wait_for(lambda: near.srvr()["Outstanding"] == "1", "the write")
    client.write(i32(-5))
    near.wait_for_log("znode=/unseen\tznode_type=persistent\tresult=invoked")
    leader.resume()
    near.connect(client.session).ok(ops.close_session())
    for member in ensemble.members:
        member.wait_for_log("OrExpire\tznode=/e\t")
    assert [member.log().count("znode=/unseen") for member in (near, far, leader)] == [1, 0, 0]


@own_behaviour
def test_an_audit_file_that_takes_nothing_stalls_no_client_and_raises_an_alarm(lab):
    fifo = lab.directory / "audit"
    os.mkfifo(fifo)
    unread = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    server = web.enable(lab, lab.server(config=AUDIT | {"ringkeeper.auditFile": fifo})).start()
    client = server.connect()
    client.pipeline([ops.delete("/" + "x" * 1000)] * 1000)
    client.pipeline([ops.set_data("/none", bytes(1_000_000))] * 80)
    client.ok(ops.create("/served"))
    assert scrape(server)["ringkeeper_audit_events_lost_total"] > 0
    wait_for(lambda: re.search(r"audit log: \d+ events are missing", server.log()), "the alarm")
    os.close(unread)


@own_behaviour
def test_json_files_are_reopened_on_sighup(lab):
    log, audit = lab.directory / "server.log", lab.directory / "audit.log"
    files = {"ringkeeper.logFile": log, "ringkeeper.auditFile": audit}
    server = lab.server(config=AUDIT | files | {"ringkeeper.logFormat": "json"}).start()
    client = server.connect()
    client.ok(ops.create('/"before"'))
    wait_for(lambda: "before" in audit.read_text(), "the first write")
    old_log, old_audit = (file.rename(f"{file}.1") for file in (log, audit))
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: log.exists() and "reopened" in log.read_text(), "new files")
    client.ok(ops.create("/after"))
    client.write(i32(-5))
    client.read_to_end()
    assert server.stop() == 0
    assert [line.get("znode") for line in json_lines(old_audit)] == [None, '/"before"']
    assert [line.get("znode") for line in json_lines(audit)] == ["/after", None]
    lines = json_lines(old_log) + json_lines(log)
    assert all({"timestamp", "level", "threadName", "message"} <= {*line} for line in lines)
    (drop,) = (line for line in json_lines(log) if "closed a connection" in line["message"])
    assert drop["session"] == f"{client.session.id:#x}" and "-5 bytes" in drop["message"]


@own_behaviour
@pytest.mark.parametrize("key", ["ringkeeper.logFile", "ringkeeper.auditFile"])
def test_a_file_that_cannot_be_opened_stops_the_start(lab, key):
    server = lab.server(config=AUDIT | {key: lab.directory / "missing/log"})
    assert server.launch().wait_for_exit() == 2
    assert f"{key}: cannot open" in server.log()


@own_behaviour
def test_slow_flushes_and_dropped_connections_are_all_counted_and_seldom_logged(lab):
    server = web.enable(lab, lab.server(config={"fsync.warningthresholdms": 0})).start()
    client = server.connect()
    for _ in range(50):
        client.ok(ops.set_data("/", b""))
    assert scrape(server)["ringkeeper_slow_flushes_total"] >= 50
    wait_for(lambda: re.search("slow flush: .* dataLogDir", server.log()), "the warning")
    assert server.log().count("slow flush") < 10

    def accounted_for():
        left_out = re.findall(r"left out (\d+) more lines", server.log())
        return server.log().count("closed a connection") + sum(map(int, left_out))

    rude = [server.dial() for _ in range(300)]
    for connection in rude:
        connection.write(i32(-5))
    wait_for(lambda: accounted_for() == 300, "every drop")
    assert server.log().count("closed a connection") < 300


@own_behaviour
def test_a_nearly_full_disk_is_warned_of(lab, small_disk):
    server = lab.server()
    small_disk(server, server.log_dir)
    server.start()
    warning = r"disk nearly full: dataLogDir has \d MiB left of 40"
    wait_for(lambda: re.search(warning, server.log()), "the warning")


@pytest.mark.own_behaviour
def test_the_log_ties_a_session_to_its_address_and_identities_and_shows_no_password(lab):
    server = lab.server().start()
    client = server.connect()
    for credential in ("deploy\njob:hunter2", "only-hunter2", "x" * 100_000 + ":pw"):
        client.ok(ops.auth(credential))
    who = f"peer=127.0.0.1:{client.socket.getsockname()[1]} session={client.session.id:#x}"
    server.wait_for_log(f"connected {who}")
    server.wait_for_log(f'{who} identities=["digest:deploy\\njob"]')
    server.wait_for_log(f'{who} identities=["digest:"]')
    client.ok(ops.close_session())
    with pytest.raises(Expired):
        server.connect(client.session)
    server.wait_for_log("its session expired")
    assert "session=0x0" not in server.log()
    assert "x" * 300 not in server.log()
    assert "hunter2" not in server.log()
