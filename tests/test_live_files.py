"""`inspect`, `restore` and `doctor` on the files of a server that is writing them."""

import pytest

from harness import PRODUCT, Kind, ops
from harness.commands import report, run
from harness.files import longest_log
from harness.load import repeating
from harness.server import file_zxid

pytestmark = pytest.mark.own_behaviour


def busy(server):
    client = server.connect()
    client.ok(ops.create("/busy"))
    return lambda: client.all_ok([ops.set_data("/busy", bytes(range(256)) * 4)] * 4)


@pytest.mark.parametrize("kind", [PRODUCT, Kind.ZOOKEEPER])
def test_files_that_grow_roll_and_are_purged_are_sound(lab, kind, tmp_path):
    def write_and_purge():
        write()
        snapshots, logs = server.snapshots(), server.txn_logs()
        if len(snapshots) > 8:
            first_needed = [log for log in logs if file_zxid(log) <= file_zxid(snapshots[-3])][-1]
            for path in snapshots[:-3] + logs[: logs.index(first_needed)][::-1]:
                path.unlink()

    server = lab.server(kind, {"snapCount": 200, "preAllocSize": 256}).start()
    source, write = (server.data_dir, "--log-dir", server.log_dir), busy(server)
    client = server.connect()
    with repeating(write_and_purge):
        for attempt in range(4):
            acknowledged = client.call(ops.create(f"/{attempt}")).zxid
            assert report("inspect", "verify", *source)["sound"]
            restored = report("restore", *source, "--into", tmp_path / str(attempt))
            assert int(restored["restored_zxid"], 16) >= acknowledged
            findings = report("doctor", "--config", server.config_file, status=None)["findings"]
            assert [each["level"] for each in findings if each["topic"] == "data"] == ["ok"]


def test_damage_in_the_log_that_is_being_written_is_reported(lab):
    server = lab.server().start()
    write = busy(server)
    # The server writes its last block again from memory, so the damage must lie before that.
    for _ in range(8):
        write()
    with longest_log(server).open("r+b") as file:
        file.seek(1000)
        flipped = file.read(1)[0] ^ 1
        file.seek(1000)
        file.write(bytes([flipped]))
    with repeating(write):
        verified = run("inspect", "verify", server.data_dir, "--log-dir", server.log_dir, status=3)
        assert "is damaged at offset" in verified.stdout
        assert "is damaged at offset" in run("doctor", "-c", server.config_file, status=3).stdout
