"""Members that are empty, restored or were begun apart cannot take acknowledged writes away."""

import shutil

import pytest

from harness import Kind, ops, wait_for, web
from harness.commands import repair, report, run, wait_for_trouble
from harness.files import set_aside, wipe
from harness.replicas import assert_identical

pytestmark = pytest.mark.own_behaviour

OURS = Kind.RINGKEEPER
each_kind = pytest.mark.parametrize("kind", [OURS, Kind.ZOOKEEPER], ids=str)


def wiped_beside_a_stale_member(lab, kind):
    """Only the leader, which is down, still has /acknowledged."""
    ensemble = lab.ensemble()
    wiped, stale, leader = ensemble.members
    web.enable(lab, wiped)
    ensemble.start_quorum()
    ensemble.start()
    leader.connect().ok(ops.create("/old"))
    assert_identical(ensemble.members)
    stale.kill()
    leader.connect().ok(ops.create("/acknowledged"))
    leader.kill()
    wiped.kill()
    wipe(wiped)
    stale.launch(kind)
    wiped.launch()
    return ensemble


@each_kind
def test_a_wiped_member_does_not_help_a_stale_one_to_lead(lab, kind):
    ensemble = wiped_beside_a_stale_member(lab, kind)
    wiped, stale, _ = ensemble.members
    wait_for_trouble(wiped, "new or was wiped")
    # What it has written meanwhile must not pass for a history.
    wiped.kill()
    wait_for_trouble(wiped.launch(), "new or was wiped")
    assert (wiped.mode(), stale.mode()) == (None, None)
    assert "/acknowledged" in assert_identical(ensemble.start().members)


def test_the_cause_and_the_next_command_are_shown_wherever_an_operator_looks(lab):
    ensemble = wiped_beside_a_stale_member(lab, OURS)
    wiped = ensemble.members[0]
    trouble = wait_for_trouble(wiped, "Start server 3.")
    assert "ringkeeper repair overrule" in trouble
    wiped.wait_for_log(trouble)
    assert trouble in run("status", "--config", wiped.config_file, status=4).stdout
    findings = report("doctor", "--config", wiped.config_file, status=3)["findings"]
    assert any(each["level"] == "problem" and trouble in each["text"] for each in findings)
    ready = web.fetch(wiped, "/health/ready")
    assert ready.status == 503
    assert trouble in ready.body.decode()

    ensemble.start()
    wait_for(lambda: web.fetch(wiped, "/health/ready").status == 200, "readiness")
    rows = report("status", "--config", wiped.config_file, status=None)["members"]
    assert {row["trouble"] for row in rows} == {None}


def history(server):
    """Without the blank end of a log, which every start cuts off."""
    files = [*server.snapshots(), *server.txn_logs()]
    return {file: file.read_bytes().rstrip(b"\0") for file in files}


@each_kind
def test_a_standalone_server_keeps_its_data_from_empty_members_that_elected_first(lab, kind):
    ensemble = lab.ensemble([OURS, kind, kind])
    grown = ensemble.members[0]
    as_member = grown.config
    grown.config = {key: value for key, value in as_member.items() if not key.startswith("server.")}
    grown.start().connect().ok(ops.create("/precious"))
    grown.stop()
    grown.config = as_member
    before = history(grown)
    ensemble.start_quorum().connect().ok(ops.create("/theirs"))

    wait_for_trouble(grown.launch(), "ringkeeper repair refill")
    assert grown.mode() is None
    grown.stop()
    assert history(grown) == before

    repair("refill", grown)
    tree = assert_identical(ensemble.start().members)
    assert "/theirs" in tree and "/precious" not in tree
    assert any(b"/precious" in file.read_bytes() for file in set_aside(grown))


@pytest.fixture
def backed_up(lab):
    """An ensemble, and a copy of one member's files that has /old and lacks /new."""
    ensemble = lab.ensemble().start()
    ensemble.leader().connect().ok(ops.create("/old"))
    assert_identical(ensemble.members)
    member, backup = ensemble.followers()[0], lab.directory / "backup"
    member.stop()
    for directory in (member.data_dir, member.log_dir):
        shutil.copytree(directory / "version-2", backup / "version-2", dirs_exist_ok=True)
    ensemble.start().leader().connect().ok(ops.create("/new"))
    assert_identical(ensemble.members)
    return ensemble, backup


def restore(member, backup):
    member.stop()
    wipe(member)
    run("restore", backup, "--into", member.data_dir)
    member.launch()


def test_one_restored_member_stays_out_and_does_not_take_the_others_back(backed_up):
    ensemble, backup = backed_up
    *sound, restored = ensemble.members
    restore(restored, backup)
    wait_for_trouble(restored, "ringkeeper repair refill")
    # Its epoch is the highest, so it would win an election.
    ensemble.leader(sound).restart()
    assert "/new" in assert_identical(sound)
    assert restored.mode() is None

    restored.stop()
    repair("refill", restored)
    assert "/new" in assert_identical(ensemble.start().members)


def test_members_that_are_restored_one_by_one_from_one_backup_serve_it(backed_up):
    ensemble, backup = backed_up
    first, second, third = ensemble.members
    restore(first, backup)
    wait_for_trouble(first, "restored")
    restore(second, backup)
    assert "/new" not in assert_identical([first, second])
    wait_for_trouble(third, "ringkeeper repair refill")
    restore(third, backup)
    tree = assert_identical(ensemble.members)
    assert "/old" in tree and "/new" not in tree
