"""Differences that docs/compatibility.md lists, shown on both programs."""

import pytest

from harness import Acl, Err, Kind, ops
from harness.dynamic_ensemble import DynamicEnsemble
from harness.records import ALL, digest_id

pytestmark = pytest.mark.own_behaviour


@pytest.fixture(scope="module")
def zookeeper(module_lab):
    return module_lab.server(Kind.ZOOKEEPER).start()


def test_a_multi_that_does_not_decode_uses_no_zxid(server, zookeeper):
    def zxids_used(server):
        client, write = server.connect(), ops.set_data("/", b"")
        before = client.call(write).zxid
        assert client.call(ops.multi(ops.create("/odd", flags=9))).err == Err.MARSHALLING
        return client.call(write).zxid - before - 1

    assert (zxids_used(server), zxids_used(zookeeper)) == (0, 1)


def test_auth_stands_for_identities_in_the_order_they_were_proved(server, zookeeper):
    users = [f"{name}:secret" for name in "hgfedcba"]

    def expansion(server):
        client = server.connect()
        client.all_ok([*map(ops.auth, users), ops.create("/mine", acl=[Acl(ALL, "auth", "")])])
        return client.ok(ops.get_acl("/mine"))[0]

    in_order = [Acl(ALL, "digest", digest_id(user)) for user in users]
    assert expansion(server) == in_order
    assert in_order != (theirs := expansion(zookeeper))
    assert sorted(theirs) == sorted(in_order)


def test_a_resume_uses_a_zxid_only_in_an_ensemble(lab, server):
    def zxids_used(server):
        client, write = server.connect(), ops.set_data("/", b"")
        before = client.call(write).zxid
        return server.connect(client.session).call(write).zxid - before - 1

    cluster = DynamicEnsemble(lab)
    cluster.start(2, 3)
    assert [zxids_used(one) for one in (server, cluster[2], cluster[3])] == [0, 1, 1]


def test_only_ringkeeper_starts_on_a_newest_log_of_zeros(lab):
    server = lab.server().start()
    zxid = server.connect().call(ops.create("/a")).zxid
    server.stop()
    log = server.log_dir / f"version-2/log.{zxid + 1:x}"
    log.write_bytes(bytes(4096))
    assert server.launch(Kind.ZOOKEEPER).wait_for_exit() != 0
    assert "invalid magic number" in server.last_log()
    server.start(Kind.RINGKEEPER).connect().ok(ops.exists("/a"))
