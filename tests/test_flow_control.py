"""Clients that are slower than the server, on a link like a real one."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import ops, wait_for
from harness.programs import java_command
from harness.server import entering

# Loopback, with its 64 KiB packets, would hide a backlog. This limit drops packets too.
SLOW_LINK = (
    "ip link set lo mtu 1500 up"
    " && tc qdisc add dev lo root tbf rate 400mbit burst 64kb latency 20ms"
)


@pytest.mark.parametrize("clients", [40, pytest.param(500, marks=pytest.mark.long)])
def test_a_herd_of_java_clients_is_served_whole_within_the_smallest_budget(
    lab, namespaces, clients
):
    config = {"ringkeeper.shards": 1, "ringkeeper.clientBufferBytes": 4 << 20}
    server = lab.server(config=config)
    server.wrapper = ["unshare", "-Urn", "sh", "-c", f'{SLOW_LINK} && exec "$@"', "sh"]
    server.launch().wait_for_log("listening on")
    herd = [*entering(server.process.pid, "--net"), *java_command("Herd"), server.address]

    output = subprocess.run(
        [*herd, str(clients)], check=True, capture_output=True, text=True
    ).stdout

    assert output.splitlines()[-1] == f"{2 * clients + 21} right, 0 lost"
    assert "closed a connection" not in server.log()


@pytest.mark.own_behaviour
def test_memory_goes_back_to_the_system_after_a_large_delete(lab):
    server = lab.server(config={"ringkeeper.shards": 1}).start()
    client = server.connect()

    def resident_mib():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) >> 10

    paths = [f"/{n}" for n in range(150)]
    client.all_ok(ops.create(path, bytes(1_000_000)) for path in paths)
    full = resident_mib()
    client.all_ok(map(ops.delete, paths))

    wait_for(lambda: resident_mib() < full - 100, "the memory to go back")
