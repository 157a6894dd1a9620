"""Serves one file over FUSE, and takes its time over each flush.

Usage: fuse_file.py FILE SECONDS, with the mount's /dev/fuse as standard input. It ends when the
file is unmounted. The layouts are those of <linux/fuse.h>.
"""

import errno
import os
import stat
import struct
import sys
import time

GETATTR, OPEN, READ, WRITE, RELEASE, FSYNC, FLUSH, INIT = 3, 14, 15, 16, 18, 20, 25, 26
FORGET, INTERRUPT, BATCH_FORGET = 2, 36, 42
BIG_WRITES, DIRECT_IO = 1 << 5, 1
WRITE_MAX = 128 << 10
REQUEST, REPLY = struct.Struct("IIQ24x"), struct.Struct("IiQ")
EXTENT = struct.Struct("8xQI20x")


def answer(opcode: int, body: bytes, file: int, flush_seconds: float) -> bytes:
    if opcode == INIT:
        return struct.pack("4I2HI40x", 7, 31, 0, BIG_WRITES, 0, 0, WRITE_MAX)
    if opcode == GETATTR:
        return struct.pack("16x2Q44x2I20x", 1, os.fstat(file).st_size, stat.S_IFREG | 0o600, 1)
    if opcode == OPEN:
        return struct.pack("QI4x", 0, DIRECT_IO)
    if opcode == READ:
        offset, size = EXTENT.unpack_from(body)
        return os.pread(file, size, offset)
    if opcode == WRITE:
        offset, _ = EXTENT.unpack_from(body)
        return struct.pack("I4x", os.pwrite(file, body[EXTENT.size :], offset))
    if opcode == FSYNC:
        time.sleep(flush_seconds)
    elif opcode not in (FLUSH, RELEASE):
        raise OSError(errno.ENOSYS, "not served")
    return b""


def serve(device: int, file: int, flush_seconds: float) -> None:
    while True:
        request = os.read(device, WRITE_MAX + 4096)
        _, opcode, unique = REQUEST.unpack_from(request)
        if opcode in (FORGET, INTERRUPT, BATCH_FORGET):
            continue
        try:
            error, body = 0, answer(opcode, request[REQUEST.size :], file, flush_seconds)
        except OSError as failure:
            error, body = failure.errno or errno.EIO, b""
        os.write(device, REPLY.pack(REPLY.size + len(body), -error, unique) + body)


if __name__ == "__main__":
    try:
        serve(sys.stdin.fileno(), os.open(sys.argv[1], os.O_RDWR), float(sys.argv[2]))
    except OSError as ending:
        if ending.errno not in (errno.ENODEV, errno.ECONNABORTED, errno.ENOENT):
            raise
