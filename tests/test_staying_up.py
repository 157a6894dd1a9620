"""With default timeouts, a silent member or a huge session costs other clients nothing."""

import pytest

from harness import Closed, Err, EventType, ops, wait_for
from harness.load import repeating
from harness.replicas import assert_identical

pytestmark = pytest.mark.own_behaviour


def test_a_frozen_leader_is_replaced_and_its_followers_drop_no_connection(lab):
    # Longer than any test, so that it cannot be this limit that ends the silence.
    ensemble = lab.ensemble(config={"syncLimit": 3000}).start()
    frozen, followers = ensemble.leader(), ensemble.followers()
    clients = [follower.connect() for follower in followers]
    before = clients[0].call(ops.create("/before")).zxid
    frozen.pause()
    for client in clients:
        client.ok(ops.create("/after-", flags=ops.SEQUENTIAL))
        assert client.last_zxid >> 32 > before >> 32
    frozen.resume()
    wait_for(lambda: frozen.mode() == "follower", "the old leader to follow")
    assert len([path for path in assert_identical(ensemble.members) if "after" in path]) == 2


@pytest.mark.parametrize("new_leader", [False, True], ids=["same leader", "new leader"])
def test_a_cut_off_follower_drops_a_lock_holder_before_a_rival_gets_the_lock(lab, new_leader):
    # The follower keeps its leader for longer than the session's timeout.
    ensemble = lab.ensemble(config={"syncLimit": 25})
    network = lab.network(ensemble)
    leader = ensemble.start_quorum()
    cut_off, other, _ = ensemble.start().members
    holder, rival = cut_off.connect(timeout_ms=2000), other.connect()
    holder.ok(ops.create("/lock", flags=ops.EPHEMERAL))
    network.separate([cut_off])
    if new_leader:
        # The next one does not know where the session is.
        leader.restart()
        rival = other.wait_until_serving().connect()

    def is_dropped():
        is_taken = rival.call(ops.create("/lock", flags=ops.EPHEMERAL)).err == Err.OK
        try:
            holder.ok(ops.ping())
        except Closed:
            return True
        assert not is_taken, "both believe that they hold the lock"
        return False

    wait_for(is_dropped, "the holder's connection to close")

    def is_the_rivals():
        rival.call(ops.create("/lock", flags=ops.EPHEMERAL))
        stat = rival.call(ops.exists("/lock")).value
        return stat and stat.owner == rival.session.id

    wait_for(is_the_rivals, "the lock to pass on")


def test_a_session_with_very_many_ephemerals_closes_in_one_txn_with_no_election(lab):
    ensemble = lab.ensemble().start()
    leader, follower = ensemble.leader(), ensemble.followers()[0]
    owner, watcher = leader.connect(), follower.connect()
    owner.ok(ops.create("/e"))
    paths = [f"/e/{n}" for n in range(40_000)]
    for start in range(0, len(paths), 1000):
        batch = paths[start : start + 1000]
        owner.ok(ops.multi(*(ops.create(path, flags=ops.EPHEMERAL) for path in batch)))
    watcher.all_ok([ops.sync(), ops.exists(paths[-1], watch=True)])
    before, counts = owner.last_zxid, set()

    reader = leader.connect()
    with repeating(lambda: counts.add(reader.ok(ops.exists("/e")).children)):
        owner.ok(ops.close_session())
        assert watcher.next_event()[1:] == (EventType.DELETED, paths[-1])
    assert counts <= {len(paths), 0}
    assert watcher.call(ops.delete("/e")).zxid >> 32 == before >> 32
    assert "/e" not in assert_identical(ensemble.members)
