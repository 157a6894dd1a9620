"""A disk whose every flush is slow: ext4 on a loop device, on a file that FUSE serves.

The log is written through io_uring, where no preloaded library sees it. Under a block device,
O_DIRECT and RWF_DSYNC take the same path through the kernel as on a real disk.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import Server
from harness.namespaces import Holder
from harness.waiting import WAIT_LIMIT

from . import fuse_file

SIZE = 1 << 30


@contextmanager
def slow_log_disk(server: Server, flush_seconds: float) -> Iterator[None]:
    """Needs root. The mounts are in a namespace of their own, and go with its last process."""
    image, slow_image = server.home / "disk", server.home / "slow-disk"
    slow_image.touch()
    with image.open("wb") as file:
        file.truncate(SIZE)
    # A journal would make some flushes two.
    subprocess.run(["mkfs.ext4", "-q", "-O", "^has_journal", image], check=True)

    with ExitStack() as stack:
        holder = stack.enter_context(Holder(["unshare", "--mount"], server.home))
        inside = ["nsenter", f"--target={holder.pid}", "--mount"]

        with open("/dev/fuse", "r+b", buffering=0) as device:
            options = f"fd=0,rootmode=100000,user_id={os.getuid()},group_id={os.getgid()}"
            mount = ["mount", "--internal-only", "-t", "fuse", "-o", options, "slow-disk"]
            subprocess.run([*inside, *mount, slow_image], stdin=device, check=True)
            # It stays outside the namespace and deaf to Ctrl-C, since unmounting needs it.
            command = [sys.executable, fuse_file.__file__, str(image), str(flush_seconds)]
            daemon = subprocess.Popen(command, stdin=device, start_new_session=True)
        mount = ["mount", "-t", "ext4", "-o", "loop,noinit_itable"]
        subprocess.run([*inside, *mount, slow_image, server.log_dir], check=True)
        server.wrapper = inside
        server.log_dir = Path(f"/proc/{holder.pid}/root{server.log_dir}")
        stack.callback(server.close)
        yield
    daemon.wait(WAIT_LIMIT)
