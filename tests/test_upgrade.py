"""From a real build of the last release to this one, nothing is lost."""

import secrets
import shutil
from contextlib import contextmanager

import pytest

from harness import Expired, ops, wait_for
from harness.commands import execute
from harness.files import flip_bit, log_records
from harness.history import Workload
from harness.load import LockHolder, churn, repeating
from harness.programs import LAST_RELEASE, RINGKEEPER
from harness.replicas import assert_identical, syncs
from harness.server import file_zxid
from harness.trees import read_all
from test_swap import CONFIG, assert_digests_agree, write_one_of_everything

pytestmark = pytest.mark.own_behaviour

MANY_SNAPSHOTS = {**CONFIG, "snapCount": 100}


@pytest.fixture(scope="module", autouse=True)
def last_release():
    if not LAST_RELEASE.exists():
        pytest.fail(f"{LAST_RELEASE} is missing: run scripts/build-last-release", pytrace=False)


@pytest.fixture(params=["no secret file", "secret file"])
def passwords(request, tmp_path):
    """The settings for session passwords."""
    if request.param == "no secret file":
        return {}
    secret = tmp_path / "session-secret"
    secret.touch(0o600)
    secret.write_text(secrets.token_hex(16))
    return {"ringkeeper.sessionSecretFile": secret}


def old_server(lab, config):
    server = lab.server(config=config)
    server.binary = LAST_RELEASE
    return server.start()


def old_ensemble(lab, config):
    ensemble = lab.ensemble(config=config)
    for member in ensemble.members:
        member.binary = LAST_RELEASE
    return ensemble.start()


def upgrade(*servers):
    for server in servers:
        server.binary = RINGKEEPER
        server.launch()
    for server in servers:
        server.wait_until_serving()


def end(server, ending):
    if ending == "killed":
        server.kill()
    else:
        assert server.stop() == 0


def contents(server):
    """Without the config node, which a member stamps anew at each start."""
    return {path: node for path, node in read_all(server).items() if path != "/zookeeper/config"}


class Owner:
    """A session with an ephemeral znode, that is connected only while it is checked."""

    def __init__(self, session, path):
        self.session, self.path = session, path

    @classmethod
    def of(cls, server, path):
        with server.connect() as client:
            client.ok(ops.create(path, flags=ops.EPHEMERAL))
        return cls(client.session, path)

    def assert_resumes(self, *servers):
        for server in servers:
            with server.connect(self.session) as client:
                # Each reply may bring a new password.
                self.session = client.session
                assert client.ok(ops.exists(self.path)).owner == self.session.id


def write_history(server, root):
    """Every kind of znode, under a snapshot and again in the log after it. Gives their owners."""
    early = Owner(write_one_of_everything(server, f"{root}-early"), f"{root}-early/ephemeral")
    zxid = int(server.srvr()["Zxid"], 16)
    churn(server, f"{root}-churn", rounds=10)
    wait_for(lambda: file_zxid(server.snapshots()[-1]) > zxid, "a snapshot")
    return [early, Owner(write_one_of_everything(server, root), f"{root}/ephemeral")]


@pytest.mark.parametrize("compression", ["", "gz", "snappy"], ids=lambda method: method or "plain")
@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_a_standalone_servers_data_opens_whole(lab, ending, compression):
    server = old_server(lab, {**MANY_SNAPSHOTS, "snapshot.compression.method": compression})
    owners = write_history(server, "/old")
    before = contents(server)
    end(server, ending)
    assert server.snapshots()[-1].name.endswith(compression)

    upgrade(server)
    assert contents(server) == before
    assert_digests_agree(server)
    owners += write_history(server, "/new")
    before = contents(server)
    end(server, ending)
    assert contents(server.start()) == before
    for owner in owners:
        owner.assert_resumes(server)


def test_a_standalone_servers_sessions_keep_their_passwords(lab, passwords):
    server = old_server(lab, passwords)
    owner = Owner.of(server, "/owned")
    server.stop()
    upgrade(server)
    with pytest.raises(Expired):
        server.connect(owner.session._replace(password=bytes(16)))
    owner.assert_resumes(server, server)
    owner.assert_resumes(server.restart())


@pytest.mark.parametrize(("ending", "compression"), [("stopped", "gz"), ("killed", "")])
def test_the_data_of_members_opens_whole_after_several_epochs(lab, ending, compression):
    ensemble = old_ensemble(lab, {**MANY_SNAPSHOTS, "snapshot.compression.method": compression})
    owners = write_history(ensemble.leader(), "/first")
    for root in ("/second", "/third"):
        end(ensemble.leader(), ending)
        owners += write_history(ensemble.start().leader(), root)
    before = contents(ensemble.leader())
    assert len({node.stat.czxid >> 32 for node in before.values()} - {0}) >= 3
    wait_for(lambda: len({m.srvr()["Zxid"] for m in ensemble.members}) == 1, "equal histories")
    for member in [*ensemble.followers(), ensemble.leader()]:
        end(member, ending)

    upgrade(*ensemble.members)
    for member in ensemble.members:
        assert contents(member) == before
        assert_digests_agree(member)
    # A snapshot from the leader would hide that a member could not use its own files.
    assert not any("Snap" in syncs(member) for member in ensemble.followers())
    for owner in owners:
        owner.assert_resumes(*ensemble.members)


def test_a_member_left_waiting_for_a_refill_gets_it_and_keeps_what_was_set_aside(lab):
    ensemble = old_ensemble(lab, CONFIG)
    leader, (damaged, sound) = ensemble.leader(), ensemble.followers()
    owner = Owner(write_one_of_everything(damaged, "/old"), "/old/ephemeral")
    before = contents(damaged)
    for member in (damaged, sound, leader):
        member.stop()
    log = max(damaged.txn_logs(), key=lambda log: len(log_records(log)))
    flip_bit(log, log_records(log)[3].start + 20)
    damaged.launch().wait_for_log("waits for a quorum of sound members")
    damaged.stop()
    mark = damaged.data_dir / "version-2/ringkeeper.refilling"
    set_aside = {file: file.read_bytes() for file in damaged.home.glob("*/version-2/set-aside.*")}
    assert mark.exists() and set_aside

    upgrade(*ensemble.members)
    assert contents(damaged) == before
    assert not mark.exists()
    assert all(file.read_bytes() == content for file, content in set_aside.items())
    owner.assert_resumes(damaged)
    next(member for member in ensemble.followers() if member is not damaged).kill()
    damaged.connect().ok(ops.create("/with-its-ack"))


@pytest.mark.parametrize("shape", ["standalone", "ensemble"])
def test_a_restored_directory_opens_whole(lab, shape):
    source, restored = old_server(lab, MANY_SNAPSHOTS), lab.directory / "restored"
    for owner in write_history(source, "/old"):
        source.connect(owner.session).ok(ops.close_session())
    before, seen = contents(source), int(source.srvr()["Zxid"], 16)
    source.stop()
    execute(
        LAST_RELEASE, "restore", source.data_dir, "--log-dir", source.log_dir, "--into", restored
    )

    is_alone = shape == "standalone"
    servers = [lab.server(config=CONFIG)] if is_alone else lab.ensemble(config=CONFIG).members
    for server in servers:
        shutil.copytree(restored, server.data_dir, dirs_exist_ok=True)
    upgrade(*servers)
    assert [contents(server) for server in servers] == [before] * len(servers)
    assert servers[0].connect(last_zxid=seen).call(ops.create("/new")).zxid > seen
    assert "/new" in contents(servers[0].restart())


@contextmanager
def losing_nothing(ensemble):
    """Keeps clients at work, and gives a check to make after each step of an upgrade."""
    members = ensemble.members
    # One comes back only at the end, with the password that the last release gave it.
    absent, roaming = Owner.of(members[0], "/absent"), [Owner.of(members[0], "/roaming")]
    holder = LockHolder(ensemble.leader(), members)
    with repeating(holder.ping), Workload(members) as load:

        def check():
            load.progress()
            roaming.append(Owner.of(ensemble.leader(), f"/roaming{len(roaming)}"))
            for owner in roaming:
                owner.assert_resumes(*members)

        check()
        yield check
        assert all(member.binary == RINGKEEPER for member in members)
        # Whatever the members agree on once all are upgraded must outlast their leader.
        ensemble.leader().kill()
        ensemble.start()
        check()
    # Before the short session expires, as it will now that its pings have stopped.
    with ensemble.leader().connect(holder.session) as client:
        assert client.ok(ops.exists(holder.path)).owner == holder.session.id
    absent.assert_resumes(*members)
    load.check(ensemble.leader())
    assert_identical(members)


@pytest.mark.parametrize("order", ["leader last", "leader first"])
def test_an_ensemble_is_upgraded_one_member_at_a_time_under_load(lab, passwords, order):
    ensemble = old_ensemble(lab, passwords)
    waiting = [*ensemble.followers(), ensemble.leader()]
    with losing_nothing(ensemble) as check:
        for member in waiting if order == "leader last" else reversed(waiting):
            assert member.stop() == 0
            upgrade(member)
            check()


def elect(ensemble, successor):
    """Kills the leader when only `successor` has its last write, so that no other can win."""
    leader = ensemble.leader()
    if leader is successor:
        return
    behind = next(member for member in ensemble.followers() if member is not successor)
    behind.kill()
    leader.connect().ok(ops.set_data("/", b""))
    leader.kill()
    behind.start()
    leader.start()
    assert ensemble.leader() is successor


def test_either_release_leads_the_other_in_a_half_upgraded_ensemble(lab, passwords):
    ensemble = old_ensemble(lab, passwords)
    (first, second), last = ensemble.followers(), ensemble.leader()
    with losing_nothing(ensemble) as check:
        for member, successor in [(first, first), (second, last), (last, first)]:
            assert member.stop() == 0
            upgrade(member)
            check()
            elect(ensemble, successor)
            check()
