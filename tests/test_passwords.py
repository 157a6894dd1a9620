"""Session passwords are secret with no set-up, and no session is lost on the way to ZooKeeper."""

import secrets

import pytest

from harness import Expired, Kind, Session, ops, wait_for, web
from harness.commands import run
from harness.load import LockHolder, repeating
from harness.prometheus import scrape

pytestmark = pytest.mark.own_behaviour

OURS = Kind.RINGKEEPER


def computed(session_id):
    """The session as any reader of an ephemeralOwner can work it out, with java.util.Random."""
    multiplier, password = 0x5DEECE66D, b""
    state = session_id ^ 0xB3415C00 ^ multiplier
    for _ in range(4):
        state = (state * multiplier + 11) % 2**48
        password += (state >> 16).to_bytes(4, "little")
    return Session(session_id, password, 0)


def is_public(session):
    return session.password == computed(session.id).password


def assert_refuses_a_computed_password(server, path):
    owner = server.connect().ok(ops.exists(path)).owner
    with pytest.raises(Expired):
        server.connect(computed(owner))


def wait_until_secret(members):
    for member in members:
        wait_for(lambda m=member: scrape(m)["ringkeeper_secret_passwords"], "secret passwords")


def secret_ensemble(lab):
    ensemble = lab.ensemble()
    for member in ensemble.members:
        web.enable(lab, member)
    wait_until_secret(ensemble.start().members)
    return ensemble


def assert_holds(holder, server):
    """Call it once the holder has stopped pinging."""
    client = server.connect(holder.session)
    assert client.ok(ops.exists(holder.path)).owner == holder.session.id


def test_a_standalone_server_refuses_a_computed_password(lab):
    server = lab.server().start()
    owner = server.connect()
    owner.ok(ops.create("/lock", flags=ops.EPHEMERAL))
    assert_refuses_a_computed_password(server, "/lock")
    owner.ok(ops.ping())
    server.kill()
    assert_refuses_a_computed_password(server.start(), "/lock")
    assert server.connect(owner.session).ok(ops.exists("/lock")).owner == owner.session.id


def test_every_member_refuses_a_computed_password_and_takes_the_real_one(lab):
    ensemble = secret_ensemble(lab)
    owner = ensemble.members[0].connect()
    owner.ok(ops.create("/lock", flags=ops.EPHEMERAL))
    for member in ensemble.members:
        assert_refuses_a_computed_password(member, "/lock")
    owner.ok(ops.ping())
    ensemble.leader().kill()
    for member in ensemble.start().members:
        assert_refuses_a_computed_password(member, "/lock")
        assert member.connect(owner.session).ok(ops.exists("/lock")).owner == owner.session.id


def test_a_session_from_zookeeper_gets_a_secret_password_when_it_resumes(lab):
    server = lab.server(Kind.ZOOKEEPER).start()
    holder = LockHolder(server, [server])
    assert is_public(holder.session)
    probe = server.connect()
    server.restart(OURS)
    # A session that resumes before the server has stored its secret keeps the old password.
    wait_for(lambda: not is_public(server.connect(probe.session).session), "the stored secret")
    with repeating(holder.ping):
        wait_for(lambda: not is_public(holder.session), "a secret password")
        # The old password lasts until the client has surely had the new one.
        holder.outlast_its_timeout(server)
        assert_refuses_a_computed_password(server, holder.path)
    assert_holds(holder, server)


@pytest.mark.parametrize("secret", ["its own", "from a file"])
def test_after_swap_back_zookeeper_resumes_a_standalone_servers_sessions(lab, secret):
    server = lab.server()
    if secret == "from a file":
        file = server.config["ringkeeper.sessionSecretFile"] = lab.directory / "secret"
        file.touch(0o600)
        file.write_text(secrets.token_hex(16))
    holder = LockHolder(server.start(), [server])
    assert not is_public(holder.session)
    with repeating(holder.ping):
        run("swap-back", "--config", server.config_file)
    server.wait_for_log("closed a connection: its session gets a new password")
    assert_holds(holder, server.restart(Kind.ZOOKEEPER))


def test_swap_back_does_not_succeed_while_a_client_is_away(lab):
    server = lab.server().start()
    server.connect().disconnect()
    refusal = run("swap-back", "--config", server.config_file, "--timeout", 2, status=1)
    assert "may still have a secret password" in refusal.stderr


def holders_on_each(members):
    holders = [LockHolder(member, members, f"/lock-{member.port}") for member in members]
    assert not any(is_public(holder.session) for holder in holders)
    return holders


def test_after_swap_back_zookeepers_resume_an_ensembles_sessions(lab):
    ensemble = secret_ensemble(lab)
    holders = holders_on_each(ensemble.members)
    with repeating(*(holder.ping for holder in holders)):
        run("swap-back", "--config", ensemble.followers()[0].config_file)
    # All at once, so that no ringkeeper is left to make up for the command.
    for member in ensemble.members:
        member.kill()
    for member in ensemble.members:
        member.launch(Kind.ZOOKEEPER)
    for holder, member in zip(holders, ensemble.start().members, strict=True):
        assert_holds(holder, member)


def test_an_ensemble_that_is_swapped_back_unannounced_keeps_its_sessions(lab):
    ensemble = secret_ensemble(lab)
    holders = holders_on_each(ensemble.members)
    with repeating(*(holder.ping for holder in holders)):
        for member in [*ensemble.followers(), ensemble.leader()]:
            member.restart(Kind.ZOOKEEPER)
    for holder, member in zip(holders, ensemble.start().members, strict=True):
        assert_holds(holder, member)
