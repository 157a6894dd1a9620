"""Two ClickHouse servers with one replicated table, both taking inserts."""

from harness import web
from harness.ports import HOST
from harness.programs import CACHE

from .deployment import Deployment, Interruption
from .load import Load

HOME = CACHE / "clickhouse"
USERS = f"""<yandex>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <users><default>
    <password/><profile>default</profile><quota>default</quota><networks><ip>{HOST}</ip></networks>
  </default></users>
</yandex>
"""


class Replica:
    def __init__(self, deployment: Deployment, name: str) -> None:
        self.name = name
        self.port = deployment.port()
        home = deployment.home(name)
        servers = (address.split(":") for address in deployment.connect_string.split(","))
        nodes = "".join(f"<node><host>{h}</host><port>{p}</port></node>" for h, p in servers)
        (home / "users.xml").write_text(USERS)
        (home / "config.xml").write_text(f"""<yandex>
  <logger><console>1</console><level>information</level></logger>
  <listen_host>{HOST}</listen_host>
  <http_port>{self.port}</http_port>
  <tcp_port>{deployment.port()}</tcp_port>
  <interserver_http_host>{HOST}</interserver_http_host>
  <interserver_http_port>{deployment.port()}</interserver_http_port>
  <path>./</path>
  <users_config>users.xml</users_config>
  <mark_cache_size>10000000</mark_cache_size>
  <timezone>UTC</timezone>
  <zookeeper>{nodes}</zookeeper>
</yandex>
""")
        libraries = ":".join(map(str, HOME.glob("**/lib/*-linux-gnu")))
        server = HOME / "usr/sbin/clickhouse-server"
        self.program = deployment.launch(
            name, "env", f"LD_LIBRARY_PATH={libraries}", server, "--config-file=config.xml"
        )

    def query(self, sql: str) -> str:
        response = web.fetch(self.port, "/", method="POST", body=sql.encode())
        assert response.status == 200, response.body
        return response.body.decode()

    def insert(self, number: int) -> bool:
        return self.query(f"INSERT INTO rows VALUES ({number})") == ""

    def is_ready(self) -> bool:
        return "Ready for connections" in self.program.log()


def run(deployment: Deployment) -> Interruption:
    deployment.ensemble.start_quorum()
    replicas = [Replica(deployment, "clickhouse1"), Replica(deployment, "clickhouse2")]
    for replica in replicas:
        deployment.wait_for(replica.is_ready, replica.name, replica.program)
        engine = f"ReplicatedMergeTree('/clickhouse/rows', '{replica.name}')"
        replica.query(f"CREATE TABLE rows (id UInt64) ENGINE = {engine} ORDER BY id")
    with Load("rows", lambda number: replicas[number % 2].insert(number)) as rows:
        (pause,) = deployment.disturb_leader(rows)
    for replica in replicas:
        replica.query("SYSTEM SYNC REPLICA rows")
        rows.assert_all_kept([*map(int, replica.query("SELECT id FROM rows").split())])
    refused = rows.acknowledged[-1] + 1 - len(rows.acknowledged)
    assert not (refused and deployment.keeps_connections), f"an insert failed: {rows.failure}"
    return Interruption(pause, f"{refused} inserts refused")
