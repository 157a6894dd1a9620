"""Busy connections spread over the shards, and their clients notice nothing."""

import re

import pytest

from harness import ops, wait_for, web
from harness.background import Background
from harness.prometheus import scrape

pytestmark = pytest.mark.own_behaviour


@pytest.mark.both_drivers
def test_busy_connections_of_one_shard_go_to_an_idle_one(lab):
    server = web.enable(lab, lab.server(config={"ringkeeper.shards": 2})).start()
    # Connections go to the shard with the fewest, so every other one is on the same shard.
    clients = [server.connect() for _ in range(24)]
    for client in clients[::2]:
        client.ok(ops.close_session())
        client.disconnect()
    load = ["mixed", "--servers", server.address, "--connections", 6, "--duration", 600]
    # A shard that mostly waits for commits is not busy enough on a crowded machine.
    load += ["--depth", 1024, "--read-percent", 99]

    with Background(lab, "bench", *load) as bench:

        def transferred():
            for client in clients[1::2]:
                client.ok(ops.ping())
            # Where the shards share a core, one busy connection may be enough to even them out.
            return scrape(server)["ringkeeper_transferred_connections_total"] >= 1

        wait_for(transferred, "a transfer")
        bench.stop()

    assert re.search(r"errors +0$", bench.output(), re.MULTILINE)
    assert "closed a connection" not in server.log()
