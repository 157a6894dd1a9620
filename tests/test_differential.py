"""`SEEDS=7` or `SEEDS=100-199` chooses the programs."""

import os
import random
from dataclasses import replace

import pytest

from differential.compare import ServerPair
from differential.programs import Api
from harness import PRODUCT, Kind, ops
from harness.records import Acl, i32
from harness.trees import SUPERUSER_CONFIG, read_tree

FIRST, _, LAST = os.environ.get("SEEDS", "1-4").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)

SETTINGS = {
    "config": {
        **SUPERUSER_CONFIG,
        "extendedTypesEnabled": "true",
        "enforceQuota": "true",
        "forceSync": "no",
    },
    # The reaper would delete at different steps.
    "properties": {"znode.container.checkIntervalMs": 86_400_000},
}


@pytest.fixture(scope="module")
def reference(module_lab):
    return module_lab.server(Kind.ZOOKEEPER, **SETTINGS).start()


@pytest.fixture(scope="module")
def standalone(module_lab):
    return module_lab.server(**SETTINGS).start()


@pytest.fixture(scope="module")
def ensemble(module_lab):
    return module_lab.ensemble(observers=[PRODUCT], **SETTINGS).start()


def compare(reference, subject, api, seed, length):
    if difference := ServerPair([reference], subject, api, seed, length).difference():
        pytest.fail(difference, pytrace=False)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("api", Api, ids=lambda api: api.name.lower())
def test_one_server_answers_as_zookeeper_does(reference, standalone, api, seed):
    compare(reference, [standalone], api, seed, length=500)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("api", [Api.FULL, Api.QUOTAS], ids=lambda api: api.name.lower())
def test_an_ensemble_answers_as_zookeeper_does(reference, ensemble, api, seed):
    compare(reference, ensemble.members, api, seed + 1_000_000, length=250)


def test_a_new_server_has_zookeepers_tree_and_zxids(lab):
    def first_steps(server):
        client = server.wait_until_serving().connect()
        tree = read_tree(client)
        writes = [ops.create("/a"), ops.create("/a"), ops.multi(), ops.delete("/a")]
        return tree, client.pipeline(writes), server.srvr()["Node count"]

    expected, actual = map(
        first_steps, [lab.server(Kind.ZOOKEEPER).launch(), lab.server().launch()]
    )
    assert actual == expected


ODD_REQUESTS = {
    "create the root": ops.create("/"),
    "create an empty path": ops.create(""),
    "create a null path": ops.create(None),
    "create with a null ACL": ops.create("/odd", acl=None),
    "create with a null id": ops.create("/odd", acl=[Acl(31, "world", None)]),
    "create with unknown flags": ops.create("/odd", flags=7),
    "create cut short": ops.Request(1, ops.create("/odd").body[:-2]),
    "delete the root": ops.delete("/"),
    "delete a null path": ops.delete(None),
    "delete the quota node": ops.delete("/zookeeper/quota"),
    "delete the config node": ops.delete("/zookeeper/config"),
    "set a null path": ops.set_data(None, b""),
    "set the config node": ops.set_data("/zookeeper/config", b""),
    "set the ACL of a null path": ops.set_acl(None, [Acl(31, "world", "anyone")]),
    "read an empty path": ops.get_data(""),
    "read a null path": ops.get_data(None),
    "read cut short": ops.Request(4, i32(9) + b"/odd"),
    "read with surplus bytes": ops.Request(4, ops.get_data("/odd").body + b"surplus"),
    "a read in a multi": ops.multi(ops.get_data("/")),
    "a write in a multiRead": ops.multi_read(ops.delete("/odd")),
    "unknown flags in a multi": ops.multi(ops.create("/odd", flags=9)),
    "TTL flags without a TTL in a multi": ops.multi(ops.create("/odd", flags=ops.TTL)),
    "unknown flags with a TTL in a multi": ops.multi(ops.create_ttl("/odd", flags=9, ttl_ms=1)),
    "a null list of watches": ops.set_watches(0, None),
    "an unknown watch mode": ops.add_watch("/odd", 2),
    "an unknown watcher type": ops.remove_watches("/odd", 9),
    "reconfig while it is disabled": ops.reconfig(leaving="1"),
    "a SASL token without SASL": ops.sasl(b""),
}


@pytest.mark.parametrize("name", ODD_REQUESTS)
def test_an_odd_request_gets_zookeepers_code_and_keeps_its_connection(reference, standalone, name):
    def outcome(server):
        with server.connect() as client:
            reply = client.call(ODD_REQUESTS[name])
            parts = reply.value if isinstance(reply.value, list) else None
            return reply.err, parts, client.call(ops.exists("/odd")).err

    assert outcome(standalone) == outcome(reference)


def test_short_lists_of_children_have_zookeepers_order(reference, standalone):
    names = ["Aa", "BB", "1", "<default>", "é", "名前", *(f"lock-{n:010}" for n in range(90))]
    random.Random(1).shuffle(names)
    listing = replace(
        ops.get_children("/order"), decode=lambda reader: reader.vector(reader.string)
    )

    def listings(server):
        client = server.connect()
        client.ok(ops.create("/order"))
        found = []
        for name in names:
            client.ok(ops.create(f"/order/{name}"))
            found.append(client.ok(listing))
        client.all_ok([*(ops.delete(f"/order/{name}") for name in names), ops.delete("/order")])
        return found

    assert listings(standalone) == listings(reference)
