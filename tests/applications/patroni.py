"""Two PostgreSQL nodes under Patroni, with synchronous replication."""

import json
import sys
from contextlib import closing
from typing import Any

import psycopg2

from harness import web
from harness.network import Network
from harness.ports import HOST
from harness.programs import CACHE

from .deployment import Deployment, Interruption, fetch_json
from .load import Load

POSTGRESQL = CACHE / "postgresql"
USER = "postgres"
# PostgreSQL refuses to run as root. The other namespaces end its processes and free its shared
# memory when Patroni is killed.
ISOLATED = [
    *("unshare", "--map-user=nobody", "--map-group=nogroup"),
    *("--ipc", "--pid", "--mount-proc", "--kill-child"),
]
# 20 s is the shortest session that Patroni allows.
SHARED_SETTINGS = {"ttl": 20, "loop_wait": 2, "retry_timeout": 9, "synchronous_mode": True}
PARAMETERS = {
    "unix_socket_directories": "",
    "dynamic_shared_memory_type": "mmap",
    "shared_buffers": "16MB",
}


class Node:
    def __init__(self, deployment: Deployment, name: str, connect_string: str) -> None:
        self.name = name
        self.port = deployment.port()
        self.api_port = deployment.port()
        home = deployment.home(name)
        (programs,) = POSTGRESQL.glob("usr/lib/postgresql/*/bin")
        settings = {
            "scope": "cluster",
            "name": name,
            "zookeeper": {"hosts": connect_string.split(",")},
            "restapi": _addresses(self.api_port),
            "watchdog": {"mode": "off"},
            "bootstrap": {"dcs": SHARED_SETTINGS, "initdb": ["no-sync", {"locale": "C"}]},
            "postgresql": {
                **_addresses(self.port),
                "bin_dir": str(programs),
                "data_dir": str(home / "data"),
                "pgpass": str(home / "pgpass"),
                "authentication": {
                    "superuser": {"username": USER},
                    "replication": {"username": "replicator"},
                },
                "pg_hba": [f"host {base} all {HOST}/32 trust" for base in ("all", "replication")],
                "parameters": PARAMETERS,
                "basebackup": {"checkpoint": "fast"},
                "use_pg_rewind": True,
            },
        }
        (home / "patroni.yml").write_text(json.dumps(settings))
        libraries = ":".join(map(str, POSTGRESQL.glob("**/lib/*-linux-gnu")))
        paths = [f"PYTHONPATH={CACHE / 'patroni'}", f"LD_LIBRARY_PATH={libraries}"]
        command = [sys.executable, "-m", "patroni", "patroni.yml"]
        self.program = deployment.launch(name, *ISOLATED, "env", *paths, *command)

    def query(self, sql: str) -> list[Any] | None:
        """The first column of the answer. None if the node is down or refuses."""
        address = {"host": HOST, "port": self.port, "user": USER, "connect_timeout": 5}
        try:
            with closing(psycopg2.connect(**address)) as connection:
                connection.autocommit = True
                cursor = connection.cursor()
                cursor.execute(sql)
                return [row[0] for row in cursor] if cursor.description else []
        except psycopg2.Error:
            return None

    def is_primary(self) -> bool:
        return self.query("SELECT pg_is_in_recovery()") == [False]

    def is_synchronous_standby(self) -> bool:
        return bool(fetch_json(self.api_port, "/synchronous"))

    def insert(self, number: int) -> bool:
        return self.query(f"INSERT INTO rows VALUES ({number})") is not None

    def change_setting(self, number: int) -> bool:
        """Unlike a row, this is a write to the ensemble."""
        change = json.dumps({"serial": number}).encode()
        return web.fetch(self.api_port, "/config", method="PATCH", body=change).status == 200


def _addresses(port: int) -> dict[str, str]:
    return {"listen": f"{HOST}:{port}", "connect_address": f"{HOST}:{port}"}


def _restart_behind_proxies(deployment: Deployment) -> Network:
    """Not done at the start: proxies would add to the pauses, and a hand-over needs all members
    to name the same addresses.
    """
    network = deployment.lab.network(deployment.ensemble)
    for member in deployment.ensemble.members:
        member.kill()
    deployment.ensemble.start()
    return network


def run(deployment: Deployment) -> Interruption:
    deployment.ensemble.start_quorum()
    # The first primary knows one server only, which will be cut off from the others.
    (only_server,) = deployment.ensemble.followers()
    first = Node(deployment, "node1", only_server.address)
    deployment.wait_for(first.is_primary, "the primary", first.program)
    second = Node(deployment, "node2", deployment.connect_string)
    deployment.wait_for(second.is_synchronous_standby, "the standby", second.program)
    assert first.query("CREATE TABLE rows (id int)") is not None

    def both_primary(_: int) -> bool:
        # Asking the first again rules out a failover between the questions.
        return first.is_primary() and second.is_primary() and first.is_primary()

    with (
        Load("two primaries", both_primary) as overlaps,
        Load("rows", lambda number: first.insert(number) or second.insert(number)) as rows,
    ):
        with Load("changes of settings", second.change_setting) as changes:
            pauses, inserting = deployment.disturb_leader(changes, rows)
        demotions = first.program.count("Demoting self")
        assert not (demotions and deployment.keeps_connections), "the primary was demoted"
        assert first.is_primary(), "a change of our leader caused a failover"

        network = _restart_behind_proxies(deployment)
        deployment.wait_for(lambda: fetch_json(first.api_port, "/primary"), "the primary")
        deployment.wait_for(second.is_synchronous_standby, "the standby", second.program)
        network.separate([only_server])
        deployment.wait_for(second.is_primary, "the failover", second.program)
        deployment.wait_for_progress([rows], 1)
        network.heal()
        deployment.wait_for(first.is_synchronous_standby, "the old primary", first.program)
        deployment.wait_for_progress([rows], 1)
    assert not overlaps.acknowledged, "there were two primaries at once"
    rows.assert_all_kept(second.query("SELECT id FROM rows") or [])
    serial = fetch_json(second.api_port, "/config")["serial"]
    assert serial >= changes.acknowledged[-1], "a change is lost"
    return Interruption(pauses, f"rows paused {inserting:.2f} s; {demotions} demotions")
