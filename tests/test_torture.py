"""Random faults under load, with a checked history. `scripts/torture` runs more of them."""

import os
import random
import time
from contextlib import suppress
from dataclasses import replace

import pytest

from harness import Closed, Kind, wait_for
from harness.history import RecordedCall, Workload, check
from harness.replicas import assert_identical

pytestmark = pytest.mark.own_behaviour

FIRST, _, LAST = os.environ.get("TORTURE_SEEDS", "1").partition("-")
FAULTS = int(os.environ.get("TORTURE_FAULTS", "8"))

OURS, JAVA, OLD_JAVA = Kind.RINGKEEPER, Kind.ZOOKEEPER, Kind.ZOOKEEPER_38
SHAPES = {
    "three": ([OURS] * 3, [OURS]),
    "linearizable": ([OURS] * 3, [OURS]),
    "five": ([OURS] * 5, []),
    "mixed": ([OURS, OLD_JAVA, JAVA], [OURS]),
    "mostly_ours": ([OURS, OURS, JAVA], []),
}


def kill(network, victims, others):
    for victim in victims:
        victim.kill()


def stop(network, victims, others):
    for victim in victims:
        victim.stop()


def kill_all(network, victims, others):
    kill(network, victims + others, [])


def pause(network, victims, others):
    for victim in victims:
        victim.pause()


def isolate(network, victims, others):
    network.separate(victims)


def mute(network, victims, others):
    network.cut(victims, others)


def deafen(network, victims, others):
    network.cut(others, victims)


def cut_one_link(network, victims, others):
    network.separate(victims[:1], others[:1])


def lose_links(network, victims, others):
    network.separate(victims)
    network.reset(victims)


KINDS_OF_FAULT = [kill, stop, kill_all, pause, isolate, mute, deafen, cut_one_link, lose_links]


def inject(ensemble, network, fault, chance):
    members = chance.sample(ensemble.members, len(ensemble.members))
    if chance.random() < 0.7:
        leader = ensemble.leader()
        members.sort(key=lambda member: member is not leader)
    count = chance.randint(1, (len(ensemble.voters) + 1) // 2)
    print(f"{time.strftime('%T')} {fault.__name__} {members[:count]}")
    fault(network, members[:count], members[count:])
    # The length of the fault: on either side of the time after which a member is given up.
    time.sleep(chance.choice([0.05, 0.5, 1.6]))
    if chance.random() < 0.3:
        network.reset(members[:count])
    network.heal()
    for member in members:
        if member.running():
            member.resume()
        else:
            assert fault in (kill, stop, kill_all), f"{member} has exited"
            member.launch()


@pytest.mark.timeout(120 + 30 * FAULTS)
@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
@pytest.mark.parametrize(
    "shape", ["three", *(pytest.param(shape, marks=pytest.mark.long) for shape in list(SHAPES)[1:])]
)
def test_no_acknowledged_write_is_lost_repeated_or_reordered(lab, shape, seed):
    voters, observers = SHAPES[shape]
    config = {"syncLimit": 6, "initLimit": 25, "snapCount": 500}
    config["ringkeeper.linearizableReads"] = "true" if shape == "linearizable" else None
    ensemble = lab.ensemble(voters, observers, config)
    network, chance = lab.network(ensemble), random.Random(f"{shape} {seed}")
    faults = chance.sample(KINDS_OF_FAULT, FAULTS, counts=[FAULTS // 9 + 1] * 9)
    with Workload(ensemble.start().members, wait_limit=3) as load:
        for fault in faults:
            inject(ensemble, network, fault, chance)
            # Otherwise the next fault meets the recovery from this one.
            if chance.random() < 0.7:
                load.progress()
        load.progress()

    def replicas_agree():
        # With so short a syncLimit, a busy machine can cause one more election.
        with suppress(Closed):
            # A ZooKeeper that has been deposed unawares still answers a sync.
            load.check(ensemble.leader(), syncs_are_fresh=set(voters) == {OURS})
            return assert_identical(ensemble.members, zookeepers_snap=shape == "mixed")

    wait_for(replicas_agree, "an undisturbed look at every member", seconds=180)


A = RecordedCall(1, "write", began=0, ended=1, name="a", place=1)
B = RecordedCall(2, "write", began=2, ended=3, name="b", place=2)
UNANSWERED = RecordedCall(3, "write", began=2, name="c")
STALE = RecordedCall(4, "read", began=4, ended=5, name="a", place=1)


@pytest.mark.parametrize("order", ["ab", "abc"])
def test_the_checker_allows_stale_reads_and_either_fate_of_an_unanswered_write(order):
    check([A, B, UNANSWERED, STALE], order)


@pytest.mark.parametrize(
    ("calls", "order", "message"),
    [
        ([A, B], "a", "lost"),
        ([A, B], "aba", "twice"),
        ([A, B], "abc", "invented"),
        ([A, B], "ba", "moved"),
        ([A, UNANSWERED, replace(STALE, name="c", place=2)], "a", "lost"),
        ([A, B, replace(STALE, client=2)], "ab", "out of order"),
        ([UNANSWERED, replace(UNANSWERED, name="d")], "dc", "out of order"),
        ([replace(A, place=2), replace(B, place=1)], "ba", "not linearizable"),
        ([A, B, replace(STALE, kind="synced read")], "ab", "not linearizable"),
        ([A, B, replace(STALE, kind="linearizable read")], "ab", "not linearizable"),
        ([A, B, RecordedCall(4, "read", 0, 1, "b", 2)], "ab", "not linearizable"),
    ],
)
def test_the_checker_finds_each_kind_of_wrong_history(calls, order, message):
    with pytest.raises(AssertionError, match=message):
        check(calls, order)
