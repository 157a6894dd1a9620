"""An application on kazoo that behaves as its first argument says, for tests/systems/runbooks."""

import itertools
import os
import signal
import sys
import time

from kazoo.client import KazooClient
from kazoo.exceptions import QuotaExceededError


def hold(client: KazooClient) -> None:
    client.create("/app/holder", ephemeral=True)
    signal.pause()


def flood(client: KazooClient) -> None:
    client.create("/app/flooder", ephemeral=True)
    while True:
        for reply in [client.get_async("/app") for _ in range(50)]:
            reply.get()
        time.sleep(0.05)


def leak(client: KazooClient) -> None:
    client.add_auth("digest", "crawler:secret")
    for batch in itertools.count():
        paths = [f"/app/pages/{batch}-{page}" for page in range(100)]
        replies = [client.exists_async(path, watch=lambda _: None) for path in paths]
        replies.append(client.create_async("/app/lock-", ephemeral=True, sequence=True))
        for reply in replies:
            reply.wait()
        if all(isinstance(reply.exception, QuotaExceededError) for reply in replies):
            print("refused", flush=True)
        time.sleep(0.1)


if __name__ == "__main__":
    client = KazooClient(sys.argv[2])
    client.start()
    # It ends with its connection, so a limit that cost it that would be noticed.
    client.add_listener(lambda _: os._exit(0))
    {"hold": hold, "flood": flood, "leak": leak}[sys.argv[1]](client)
