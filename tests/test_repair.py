"""A member that has lost data, and `ringkeeper repair`."""

import zlib

import pytest

from harness import Kind, ops
from harness.commands import repair
from harness.files import flip_bit, log_records, longest_log, overwrite, set_aside, stored
from harness.records import i64
from harness.replicas import assert_identical

pytestmark = pytest.mark.own_behaviour

OURS = Kind.RINGKEEPER
each_leader = pytest.mark.parametrize("kind", [OURS, Kind.ZOOKEEPER], ids=str)
each_leader_when_long = pytest.mark.parametrize(
    "kind", [OURS, pytest.param(Kind.ZOOKEEPER, marks=pytest.mark.long)], ids=str
)


def is_marked(member):
    markers = ("ringkeeper.refilling", "ringkeeper.setting-aside")
    return any((member.data_dir / "version-2" / name).exists() for name in markers)


def with_data(lab, leader_kind):
    ensemble = lab.ensemble([OURS, OURS, leader_kind])
    leader = ensemble.start_quorum()
    ensemble.start()
    leader.connect().all_ok(ops.create(f"/{n}", b"original") for n in range(100))
    assert_identical(ensemble.members)
    return ensemble


def damage(member):
    log = longest_log(member)
    flip_bit(log, log_records(log)[20].start + 20)


def wait_for_warning(member):
    member.wait_for_log("waits for a quorum of sound members")


@each_leader
def test_a_damaged_member_refills_itself_and_then_counts_again(lab, kind):
    ensemble = with_data(lab, kind)
    damaged, other, leader = ensemble.members
    damaged.kill()
    damage(damaged)
    assert damaged.start().mode() == "follower"
    damaged.wait_for_log("has lost data")
    assert not is_marked(damaged)
    assert list(damaged.log_dir.glob("version-2/set-aside.*"))
    assert_identical(ensemble.members)
    other.kill()
    leader.connect().ok(ops.create("/with-its-ack"))


@each_leader_when_long
def test_a_member_that_lost_a_write_does_not_help_a_stale_one_to_lead(lab, kind):
    ensemble = with_data(lab, kind)
    damaged, stale, leader = ensemble.members
    stale.kill()
    leader.connect().ok(ops.create("/acknowledged"))
    leader.kill()
    damaged.kill()
    damage(damaged)
    before = stored(damaged)
    stale.launch(kind)
    for _ in range(2):
        damaged.close()
        wait_for_warning(damaged.launch())
        assert (damaged.mode(), stale.mode()) == (None, None)
        assert stored(damaged) == before
    leader.launch()
    assert "/acknowledged" in assert_identical(ensemble.members)


def test_an_overruled_member_votes_but_cannot_beat_one_that_has_the_data(lab):
    ensemble = with_data(lab, OURS)
    sound, gone, damaged = ensemble.members
    for member in ensemble.members:
        member.kill()
    assert "nothing to overrule" in repair("overrule", damaged, status=1).stderr
    damage(damaged)
    # Beside the sound member it would recover by itself, and leave nothing to overrule.
    wait_for_warning(damaged.launch())
    damaged.wait_for_log("ringkeeper repair overrule")
    damaged.stop()
    assert "lost for good" in repair("overrule", damaged).stdout
    sound.launch()
    assert damaged.start().mode() == "follower"
    assert "/99" in assert_identical([sound, damaged])


@each_leader_when_long
def test_a_member_whose_log_contradicts_its_digests_refills_before_it_serves(lab, kind):
    ensemble = with_data(lab, kind)
    wrong, _, leader = ensemble.members
    wrong.stop()
    # A change that the checksum vouches for, as a fault in memory would leave.
    log = longest_log(wrong)
    record = log_records(log)[20]
    txn = log.read_bytes()[record.start + 12 : record.stop - 1].replace(b"original", b"tampered")
    overwrite(log, record.start, i64(zlib.adler32(txn)))
    overwrite(log, record.start + 12, txn)
    client = wrong.start().connect()
    wrong.wait_for_log("DIGEST MISMATCH")
    assert any(b"tampered" in file.read_bytes() for file in set_aside(wrong))
    client.ok(ops.create("/next"))
    assert {data for data, _ in client.all_ok(ops.get_data(f"/{n}") for n in range(100))} == {
        b"original"
    }
    assert wrong.restart().mntr()["zk_digest_mismatches_count"] == "0"


@each_leader_when_long
def test_a_running_member_is_not_repaired(lab, kind):
    running = lab.ensemble([OURS, OURS, kind]).start_quorum()
    for action in ("refill", "overrule"):
        assert "stop server 3 first" in repair(action, running, status=1).stderr
    assert not is_marked(running)


def test_a_server_that_nobody_could_refill_keeps_its_files(lab):
    alone = lab.server().start()
    alone.connect().ok(ops.create("/a"))
    alone.stop()
    before = stored(alone)
    assert "standalone" in repair("refill", alone, status=1).stderr
    assert stored(alone) == before


def test_one_of_a_pair_is_refilled_and_keeps_its_files_until_then(lab):
    pair = lab.ensemble([OURS] * 2).start()
    member = pair.members[0]
    member.connect().ok(ops.create("/a"))
    assert_identical(pair.members)
    member.stop()
    before = stored(member)
    repair("refill", member)
    assert is_marked(member)
    assert before.items() <= stored(member).items()
    assert "/a" in assert_identical(pair.start().members)
    assert set_aside(member)
    assert not is_marked(member)


def test_members_that_are_all_damaged_in_different_records_heal_one_another(lab):
    ensemble = with_data(lab, OURS)
    expected = assert_identical(ensemble.members)
    for member in ensemble.members:
        member.kill()
    for member, index in zip(ensemble.members, (20, 50, 80), strict=True):
        log = longest_log(member)
        flip_bit(log, log_records(log)[index].start + 20)
    assert assert_identical(ensemble.start().members) == expected
    for member in ensemble.members:
        member.wait_for_log("has lost data")
