"""Clients that are slower than the server, on a link like a real one."""

import re
import subprocess
from contextlib import ExitStack

import pytest

from harness import ops, wait_for
from harness.commands import execute
from harness.namespaces import Holder
from harness.programs import RINGKEEPER, java_command
from harness.server import entering, spawn

# Loopback, with its 64 KiB packets, would hide a backlog. This limit drops packets too.
SLOW_LINK = "rate 400mbit burst 64kb latency 20ms"


def behind(limit):
    """A wrapper that makes a network with this limit on all of its traffic."""
    link = f"ip link set lo mtu 1500 up && tc qdisc add dev lo root tbf {limit}"
    return ["unshare", "-Urn", "sh", "-c", f'{link} && exec "$@"', "sh"]


@pytest.mark.parametrize("clients", [40, pytest.param(500, marks=pytest.mark.long)])
def test_a_herd_of_java_clients_is_served_whole_within_the_smallest_budget(
    lab, namespaces, clients
):
    config = {"ringkeeper.shards": 1, "ringkeeper.clientBufferBytes": 4 << 20}
    server = lab.server(config=config)
    server.wrapper = behind(SLOW_LINK)
    server.launch().wait_for_log("listening on")
    herd = [*entering(server.process.pid, "--net"), *java_command("Herd"), server.address]

    output = subprocess.run(
        [*herd, str(clients)], check=True, capture_output=True, text=True
    ).stdout

    assert output.splitlines()[-1] == f"{2 * clients + 21} right, 0 lost"
    assert "closed a connection" not in server.log()


@pytest.fixture
def narrow_link(lab, namespaces, rate):
    """A wrapper that joins a network which drops even the short packets of sessions that resume."""
    with Holder(behind(f"rate {rate} burst 4kb limit 8kb"), lab.directory) as holder:
        yield entering(holder.pid, "--net")


# A Java client takes two threads and three descriptors.
@pytest.mark.parametrize(
    ("jvms", "clients", "rate"),
    [
        (1, 200, "1mbit"),
        pytest.param(4, 2500, "20mbit", marks=[pytest.mark.long, pytest.mark.timeout(600)]),
    ],
)
def test_java_clients_move_together_when_their_member_is_killed(lab, narrow_link, jvms, clients):
    ensemble = lab.ensemble(config={"ringkeeper.shards": 1})
    new, old, leader = ensemble.members
    for member in ensemble.members:
        member.wrapper = narrow_link

    def wait_until_serving(member):
        status = [*narrow_link, RINGKEEPER, "status", "--given-only", "--servers", member.address]
        wait_for(lambda: execute(*status, status=None).returncode == 0, f"{member} to serve")

    def dropped():
        counts = execute(*narrow_link, "tc", "-s", "qdisc", "show", "dev", "lo").stdout
        return int(re.findall(r"dropped (\d+)", counts)[0])

    def wait_for_each(line):
        for process, output in movers:
            wait_for(
                lambda p=process, o=output: p.poll() is not None or line in o.read_text(),
                repr(line),
                seconds=150,
            )
            assert line in output.read_text().splitlines()

    # The clients know two members, and all take the one that runs.
    leader.launch()
    wait_until_serving(old.launch())
    move = java_command("Move", "-Xss256k", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error")
    command = [*narrow_link, *move, f"{old.address},{new.address}", str(clients)]
    movers = []
    with ExitStack() as stack:
        for number in range(jvms):
            output = lab.directory / f"move{number}.out"
            process = stack.enter_context(spawn([*command, f"/{number}"], lab.directory, output))
            stack.callback(process.kill)
            movers.append((process, output))
        wait_for_each(f"{clients} ready")
        wait_until_serving(new.launch())
        dropped_before = dropped()

        old.kill()

        wait_for_each(f"{clients} connected again")
        print(f"{dropped() - dropped_before} packets were dropped during the move")
        wait_for_each(f"{clients} kept, {2 * clients} watches fired when due")
    assert dropped() > dropped_before


@pytest.mark.own_behaviour
def test_memory_goes_back_to_the_system_after_a_large_delete(lab):
    server = lab.server(config={"ringkeeper.shards": 1}).start()
    client = server.connect()

    def resident_mib():
        return server.proc_number("RssAnon") >> 10

    paths = [f"/{n}" for n in range(150)]
    client.all_ok(ops.create(path, bytes(1_000_000)) for path in paths)
    full = resident_mib()
    client.all_ok(map(ops.delete, paths))

    wait_for(lambda: resident_mib() < full - 100, "the memory to go back")
