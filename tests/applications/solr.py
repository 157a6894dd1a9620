"""Two SolrCloud nodes with digest ACLs, and a collection of two shards on both."""

from typing import Any

from harness import Err, ops
from harness.ports import HOST
from harness.programs import CACHE

from .deployment import Deployment, Interruption, Program, fetch_json, java
from .load import Load

HOME = CACHE / "solr"
COLLECTION = "documents"
SHARDS = 2
PACKAGE = "org.apache.solr.common.cloud"
SECURITY = {
    "zkCredentialsProvider": f"{PACKAGE}.DigestZkCredentialsProvider",
    "zkACLProvider": f"{PACKAGE}.DigestZkACLProvider",
    "zkCredentialsInjector": f"{PACKAGE}.VMParamsZkCredentialsInjector",
    "zkDigestUsername": "solr",
    "zkDigestPassword": "secret",
}


def launch(deployment: Deployment, name: str, port: int) -> Program:
    home = deployment.home(name)
    properties = {
        # The status page wants every server named.
        "zkHost": deployment.via_any,
        "host": HOST,
        "solr.jetty.host": HOST,
        "jetty.port": port,
        "jetty.home": HOME / "server",
        "jetty.base": HOME / "server",
        "solr.solr.home": home,
        "solr.log.dir": home,
        "solr.install.dir": HOME,
        "solr.default.confdir": HOME / "server/solr/configsets/_default/conf",
        "log4j.configurationFile": HOME / "server/resources/log4j2-console.xml",
        **SECURITY,
    }
    command = java([HOME / "server/start.jar"], "org.eclipse.jetty.start.Main", properties, "384m")
    return deployment.launch(name, *command, "--module=http")


def run(deployment: Deployment) -> Interruption:
    deployment.ensemble.start()
    ports = [deployment.port(), deployment.port()]
    nodes = [launch(deployment, f"solr{number}", port) for number, port in enumerate(ports, 1)]

    def ask(path: str, body: object = None) -> Any:
        return fetch_json(ports[0], f"/solr/{path}", body)

    def manage(action: str) -> Any:
        return ask(f"admin/collections?action={action}")

    def cluster() -> Any:
        return manage("CLUSTERSTATUS").get("cluster", {})

    def is_healthy() -> bool:
        return bool(cluster().get("collections", {}).get(COLLECTION, {}).get("health") == "GREEN")

    def ensemble_is_green() -> bool:
        return bool(ask("admin/zookeeper/status").get("zkStatus", {}).get("status") == "green")

    def stored(port: int) -> list[int]:
        """Those in the node's own replicas."""
        cores = fetch_json(port, "/solr/admin/cores")["status"]
        query = "select?q=*:*&fl=id&rows=1000000&distrib=false"
        answers = (fetch_json(port, f"/solr/{core}/{query}") for core in cores)
        return [int(doc["id"]) for answer in answers for doc in answer["response"]["docs"]]

    deployment.wait_for(lambda: len(cluster().get("live_nodes", [])) == 2, "both nodes", *nodes)
    assert manage(f"CREATE&name={COLLECTION}&numShards={SHARDS}&replicationFactor=2")
    deployment.wait_for(is_healthy, "the collection", *nodes)
    assert ensemble_is_green(), ask("admin/zookeeper/status")
    sessions = _sessions(deployment)

    # Unlike a document, a property is a write to the ensemble.
    change = f"COLLECTIONPROP&name={COLLECTION}&propertyName=serial&propertyValue="
    with (
        Load("documents", lambda n: ask(f"{COLLECTION}/update", [{"id": n}])) as documents,
        Load("property changes", lambda n: manage(f"{change}{n}")) as changes,
    ):
        indexing, pause = deployment.disturb_leader(documents, changes)
    assert _sessions(deployment) == sessions, "a node lost its session"
    deployment.ensemble.start()
    deployment.wait_for(ensemble_is_green, "a green status page", *nodes)
    deployment.wait_for(is_healthy, "healthy replicas", *nodes)
    assert ask(f"{COLLECTION}/update?commit=true", [])
    for port in ports:
        documents.assert_all_kept(stored(port))
    with deployment.client() as anyone:
        assert anyone.call(ops.get_children("/collections")).err == Err.NO_AUTH
    return Interruption(pause, f"indexing paused {indexing:.2f} s")


def _sessions(deployment: Deployment) -> dict[str, int]:
    with deployment.client() as client:
        client.ok(ops.auth(f"{SECURITY['zkDigestUsername']}:{SECURITY['zkDigestPassword']}"))
        names = client.ok(ops.get_children("/live_nodes"))
        return {name: client.ok(ops.exists(f"/live_nodes/{name}")).owner for name in names}
