"""Members whose disk stalls, fills or stops at a chosen step, and threads that die or run out."""

import os
import signal
from contextlib import suppress
from itertools import count

import pytest

from harness import PRODUCT, Closed, ops, wait_for
from harness.commands import execute
from harness.history import Workload
from harness.load import LockHolder, repeating
from harness.replicas import assert_identical, has_logged, syncs

pytestmark = pytest.mark.own_behaviour


def interrupt_a_sync(lab, prepare_fault, sync, fault, step):
    """Gives whether the fault happened, which it does not once `step` is past the sync's last."""
    # A leader's tree holds what it proposes, so after truncating it must reload from its disk.
    voters = 5 if sync == "Trunc" else 3
    ensemble = lab.ensemble([PRODUCT] * voters, config={"syncLimit": 300})
    majority, minority = ensemble.members[: voters // 2 + 1], ensemble.members[voters // 2 + 1 :]
    network, victim = lab.network(ensemble), minority[0]
    switch = prepare_fault(victim, fault, step=step)
    client = ensemble.start_quorum().connect()
    owner = ensemble.start().members[0].connect()
    owner.ok(ops.create("/ephemeral", flags=ops.EPHEMERAL))
    wait_for(lambda: has_logged(victim, "/ephemeral"), "the victim's first log")
    network.separate(minority)
    if sync != "Diff":
        client.send(ops.create("/stranded"))
        wait_for(lambda: has_logged(victim, "/stranded"), "the proposal")
    for member in minority[1:]:
        member.kill()
    network.reset(minority)
    leader = ensemble.leader(majority)
    witness = next(member for member in majority if member is not leader)
    leader.connect(owner.session).all_ok([ops.create("/acknowledged"), ops.close_session()])

    # The victim enters an epoch that the witness has not seen, and so outranks it from then on.
    witness.kill()
    switch.touch()
    network.reset([victim])
    network.heal()
    wait_for(lambda: not victim.running() or victim.mode() == "follower", "the end of the sync")
    for member in majority:
        member.close()
    has_struck = not victim.running()
    if not has_struck:
        last = ["Trunc", "Diff"] if sync == "Reload" else [sync]
        wait_for(lambda: syncs(victim)[-len(last) :] == last, f"a sync by {sync}")
    elif fault == "fail":
        assert victim.wait_for_exit() == 1
        assert "No space left" in victim.last_log()
    else:
        assert victim.wait_for_exit() == -signal.SIGKILL
    victim.close()
    switch.unlink()
    tree = assert_identical([member.launch() for member in (witness, *minority)])
    assert tree.keys() & {"/acknowledged", "/stranded", "/ephemeral"} == {"/acknowledged"}
    assert "has lost data" not in victim.log()
    for member in ensemble.members:
        member.close()
    return has_struck


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("sync", "fault"),
    [
        ("Diff", "fail"),
        pytest.param("Trunc", "die", marks=pytest.mark.long),
        pytest.param("Trunc", "fail", marks=pytest.mark.long),
        pytest.param("Diff", "die", marks=pytest.mark.long),
        pytest.param("Reload", "fail", marks=pytest.mark.long),
        pytest.param("Reload", "die", marks=pytest.mark.long),
    ],
)
def test_a_sync_that_ends_at_any_step_loses_nothing_when_the_leader_goes(
    lab, prepare_fault, sync, fault
):
    steps = next(
        step for step in count(1) if not interrupt_a_sync(lab, prepare_fault, sync, fault, step)
    )
    assert steps > 4, "each of two epoch files is renamed, and its directory flushed"


def test_a_leader_whose_disk_hangs_hands_over_and_expires_nobody(lab, prepare_fault):
    ensemble = lab.ensemble(config={"syncLimit": 10})
    switch = prepare_fault(ensemble.members[2], "stall")
    stalled, healthy = ensemble.start_quorum(), ensemble.start().members[:2]
    holder = LockHolder(stalled, healthy)
    with repeating(holder.ping), Workload(healthy) as load:
        switch.touch()
        # These fill its log, and beginning the next one needs a flush.
        healthy[0].connect().all_ok([ops.set_data("/", bytes(400_000))] * 4)
        load.progress()
        holder.outlast_its_timeout(ensemble.leader(healthy))
        stalled.wait_for_log("disk has stalled")
        switch.unlink()
        wait_for(lambda: stalled.mode() == "follower", "the old leader to follow")
        load.progress()
    assert load.lost_connections() == 0
    load.check(stalled)
    assert assert_identical(ensemble.members)[holder.path].stat.owner == holder.session.id


@pytest.mark.parametrize("thread", ["sequencer", "shard-1", "disk-background"])
def test_a_thread_that_dies_ends_the_process_and_another_server_leads(lab, prepare_fault, thread):
    ensemble = lab.ensemble(config={"snapCount": 100})
    switch = prepare_fault(ensemble.members[2], "panic", thread)
    doomed, others = ensemble.start_quorum(), ensemble.start().members[:2]

    def has_exited():
        with suppress(Closed, ConnectionRefusedError), doomed.connect() as client:
            client.all_ok([ops.set_data("/", b"")] * 20)
        return not doomed.running()

    with Workload(others) as load:
        switch.touch()
        wait_for(has_exited, "the exit")
        load.progress()
    assert doomed.wait_for_exit() == 1
    assert f"thread '{thread}'" in doomed.log()
    assert "stopping after an internal error" in doomed.log()
    load.check(ensemble.leader())


def test_a_server_that_may_start_no_more_threads_goes_on_writing(lab):
    server = lab.server(config={"snapCount": 100, "preAllocSize": 64})
    if os.getuid() == 0:
        # The limit does not bind root. The capability lets another user reach the test's files.
        user = ["--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=keep"]
        access = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
        server.wrapper = ["setpriv", *user, *access, "--securebits=+no_setuid_fixup"]
    pid = server.start().process.pid
    threads = len(os.listdir(f"/proc/{pid}/task"))
    execute(*server.wrapper, "prlimit", f"--pid={pid}", f"--nproc={threads}")
    client = server.connect()
    paths = [client.ok(ops.create(f"/{n}", bytes(2000))) for n in range(300)]
    server.kill()
    server.start().connect().all_ok(map(ops.exists, paths))
