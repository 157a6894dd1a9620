"""TLS between servers."""

import pytest

from harness import Kind
from harness.load import assert_replicates
from harness.pki import FOR_HOST

pytestmark = pytest.mark.own_behaviour

OURS, JAVA = Kind.RINGKEEPER, Kind.ZOOKEEPER


def settings(pki, holder=None):
    return {"sslQuorum": "true", "ringkeeper.shards": 1, **pki.settings("ssl.quorum.", holder)}


def test_java_leads_and_follows_and_an_observer_is_fed(lab, pki):
    """The certificate is X.509 v1 and names its host only by CN, which Java checks as well."""
    config = {**settings(pki, pki.issue("/CN=localhost")), "fips-mode": "false"}
    ensemble = lab.ensemble([OURS, OURS, JAVA], [OURS], config)
    first, second, java, observer = ensemble.members
    for member in ensemble.members:
        member.config["observerMasterPort"] = lab.ports.take()
    observer.config["observerMasterPort"] = first.config["observerMasterPort"]
    java.launch()
    first.start()
    assert ensemble.leader() is java
    ensemble.start()
    assert_replicates(ensemble.members, "/under-java")
    java.kill()
    ensemble.leader([first, second])
    ensemble.start()
    assert java.mode() == "follower"
    assert_replicates(ensemble.members, "/under-ours")


@pytest.mark.parametrize("last", [OURS, pytest.param(JAVA, marks=pytest.mark.long)])
def test_tls_is_switched_on_one_server_at_a_time(lab, pki, last):
    config = {**settings(pki), "sslQuorum": "false"}
    ensemble = lab.ensemble([OURS, OURS, last], config=config).start()
    steps = [{"portUnification": "true"}, {"sslQuorum": "true"}, {"portUnification": "false"}]
    for number, step in enumerate(steps):
        for member in ensemble.members:
            member.config |= step
            member.restart()
            ensemble.start()
        assert_replicates(ensemble.members, f"/step{number}")


def test_members_may_share_a_certificate_that_names_no_host(lab, pki):
    ensemble = lab.ensemble(config=settings(pki, pki.issue("/CN=zookeeper"))).start()
    assert_replicates(ensemble.members, "/shared")


def test_only_a_trusted_server_of_the_right_name_joins(lab, pki):
    ensemble = lab.ensemble(config=settings(pki) | {"fips-mode": "false"})
    first, second, third = ensemble.members
    first.launch()
    second.start()
    stranger = pki.issue("/CN=stranger", [FOR_HOST], self_signed=True)
    elsewhere = pki.issue("/CN=localhost", ["subjectAltName=IP:127.0.0.99"])
    for config, reason in [
        ({"sslQuorum": "false"}, "does not speak TLS"),
        (settings(pki, stranger), "unknown issuer"),
        (settings(pki, elsewhere), "does not name 127.0.0.1"),
    ]:
        third.config |= config
        third.launch()
        first.wait_for_log(reason)
        assert third.mode() is None
        third.kill()

    keys = pki.file(".pem", elsewhere.pem.read_bytes())
    third.config |= {"ssl.quorum.keyStore.location": keys, "sslQuorumReloadCertFiles": "true"}
    third.launch()
    third.wait_for_log("listening on")
    keys.write_bytes(pki.server.pem.read_bytes())
    third.wait_until_serving()
    assert_replicates(ensemble.members, "/renewed")


def test_a_server_does_not_talk_to_one_of_the_wrong_name(lab, pki):
    ensemble = lab.ensemble(config=settings(pki) | {"ssl.quorum.hostnameVerification": "true"})
    first, _, third = ensemble.members
    first.config |= settings(pki, pki.issue("/CN=elsewhere"))
    first.launch()
    third.launch()
    third.wait_for_log("cannot secure the link")
    assert third.mode() is None
    third.config["ssl.quorum.hostnameVerification"] = "false"
    assert third.restart().mode() == "leader"
