"""HBase's traffic, without HBase: from the Java client, with Kerberos and HBase's ACLs."""

from harness import Acl, Err, ops
from harness.kerberos import Kdc
from harness.programs import SOURCES, classpath
from harness.records import ALL, READ
from harness.sasl import JAAS_FLAG, give_jaas

from .deployment import Deployment, Interruption, java
from .load import Load, rising

SERVICE = "zookeeper/localhost"
# With these, the principals of all hosts are the one identity `hbase`.
CONFIG = {"kerberos.removeHostFromPrincipal": "true", "kerberos.removeRealmFromPrincipal": "true"}


def run(
    deployment: Deployment, region_servers: int = 50, short_sessions: int = 200
) -> Interruption:
    with Kdc(deployment.lab) as kdc:
        for member in deployment.ensemble.members:
            member.config |= {**CONFIG, "maxSessionTimeout": 90_000}
            kdc.enrol(give_jaas(member, kdc.section("Server", SERVICE)))
        deployment.ensemble.start_quorum()

        jaas = deployment.home("traffic") / "jaas.conf"
        users = {"Master": "hbase/master", "Region": "hbase/region", "User": "ann"}
        jaas.write_text("".join(kdc.section(*user) for user in users.items()))
        properties = {
            JAAS_FLAG: jaas,
            "java.security.krb5.conf": kdc.config,
            "zookeeper.server.principal": SERVICE,
            "org.slf4j.simpleLogger.defaultLogLevel": "error",
        }
        command = java([classpath()], SOURCES / "HBaseTraffic.java", properties)
        sizes = region_servers, short_sessions
        traffic = deployment.launch("traffic", *command, deployment.connect_string, *sizes)

        deployment.wait_for(lambda: traffic.count("round done"), "the first round", traffic)
        with Load("offsets", rising(lambda: traffic.count("shipped"))) as offsets:
            (pause,) = deployment.disturb_leader(offsets)
        # The round under way at the kill, and a whole one after it.
        rounds = traffic.count("round done") + 2
        deployment.wait_for(
            lambda: traffic.count("round done") >= rounds, "two more rounds", traffic
        )

    with deployment.client() as anyone:
        acl, _ = anyone.ok(ops.get_acl("/hbase/rs"))
        assert set(acl) == {Acl(ALL, "sasl", "hbase"), Acl(READ, "world", "anyone")}, acl
        assert len(anyone.ok(ops.get_children("/hbase/rs"))) == region_servers
        assert anyone.call(ops.get_children("/hbase/replication")).err == Err.NO_AUTH
    retries = traffic.count("retrying")
    assert not (retries and deployment.keeps_connections), "a call had to be retried"
    return Interruption(pause, f"{retries} calls retried")
