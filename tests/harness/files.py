"""Just enough of the formats on disk to damage a log or to plant a state."""

import shutil
import struct
import zlib
from pathlib import Path

from .records import buffer, i32, i64, string
from .server import Server
from .waiting import wait_for

LOG_HEADER = b"ZKLG" + i32(2) + i64(0)


def log_records(log: Path) -> list[range]:
    """Where each record lies in the file."""
    data = log.read_bytes()
    records = []
    start = len(LOG_HEADER)
    while length := int.from_bytes(data[start + 8 : start + 12]):
        records.append(range(start, start + 12 + length + 1))
        start = records[-1].stop
    return records


def longest_log(server: Server) -> Path:
    return max(server.txn_logs(), key=lambda log: len(log_records(log)))


def stored(server: Server) -> dict[Path, bytes]:
    """Every file of its history, to show that nothing was changed."""
    return {file: file.read_bytes() for file in server.home.glob("*/version-2/*")}


def set_aside(server: Server) -> list[Path]:
    return sorted(server.home.glob("*/version-2/set-aside.*"))


def wipe(server: Server) -> None:
    """As new disks would leave it, once `myid` is put back."""
    for directory in server.home.glob("*/version-2"):
        shutil.rmtree(directory)


def progress_file(server: Server) -> Path:
    return server.data_dir / "version-2/ringkeeper.progress"


def wait_until_recorded(server: Server, zxid: int) -> None:
    """The record of how far the log has reached trails the log."""
    file = progress_file(server)
    wait_for(lambda: int.from_bytes(file.read_bytes()[8:16]) >= zxid, f"{file} to reach {zxid:#x}")


def overwrite(file: Path, offset: int, data: bytes) -> None:
    with file.open("r+b") as handle:
        handle.seek(offset)
        handle.write(data)


def flip_bit(file: Path, offset: int) -> None:
    overwrite(file, offset, bytes([file.read_bytes()[offset] ^ 0x10]))


def sealed(content: bytes) -> bytes:
    return content + i64(zlib.adler32(content)) + string("/")


def replace_digest(snapshot: Path, digest: int) -> None:
    """In a plain snapshot that ends with its digest and its zxid, each sealed."""
    content, field = snapshot.read_bytes(), len(sealed(i64(0)))
    zxid = content[-field:][:8]
    snapshot.write_bytes(sealed(sealed(content[: -2 * field] + i64(digest)) + zxid))


def plant_snapshot(data_dir: Path, counters: dict[str, int], owner: int = 0) -> None:
    """Writes a snapshot of empty, open znodes, each with the given sequence counter and owner."""
    nodes = {"": 0, "/zookeeper": 0, "/zookeeper/quota": 0, "/zookeeper/config": 0, **counters}
    content = b"ZKSN" + i32(2) + i64(-1) + i32(0) + i32(0)
    for path, counter in nodes.items():
        stat = struct.pack(">qqqqiiiqq", 0, 0, 0, 0, 0, counter, 0, owner * (path in counters), 0)
        content += string(path) + buffer(b"") + i64(-1) + stat
    content += string("/")
    (data_dir / "version-2").mkdir(exist_ok=True)
    (data_dir / "version-2/snapshot.1").write_bytes(sealed(content))
