"""The Helm chart: what it renders, and its command lines at work in namespaces."""

import json
import re
import ssl
import subprocess
import tempfile

import pytest
import yaml

from harness import Client, ops, wait_for
from harness.commands import run
from harness.pki import AUTHORITY
from harness.pods import Node
from harness.programs import CACHE, REPOSITORY

pytestmark = pytest.mark.own_behaviour

CHART = REPOSITORY / "packaging/helm/ringkeeper"
IMAGE = {"image": {"repository": "ringkeeper"}}
EVERYTHING = {
    "replicaCount": 5,
    "image": {"repository": "ringkeeper", "tag": 2, "pullSecrets": ["registry"]},
    "flags": {"jute.maxbuffer": 4194304},
    "storage": {"log": {"size": "1Gi", "storageClass": "fast"}},
    "tls": {"clients": {"secretName": "a", "allowPlain": True}, "members": {"secretName": "b"}},
    "networkPolicy": {"adminFrom": [{"namespaceSelector": {"matchLabels": {"team": "ops"}}}]},
    "metrics": {"podMonitor": {"enabled": True, "labels": {"release": "prometheus"}}},
    "backup": {"destination": "s3://bucket/prefix", "secretName": "s3"},
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    "priorityClassName": "high",
    "podAnnotations": {"revision": 7},
}


def helm(*arguments, values):
    command = [CACHE / "helm/bin/helm", *arguments, CHART, "--namespace=apps", "--values=-"]
    text = json.dumps(IMAGE | values)
    return subprocess.run(command, input=text, capture_output=True, text=True)


def render(values):
    done = helm("template", "zk", values=values)
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout))


def of_kind(kind, values):
    return next(manifest for manifest in render(values) if manifest["kind"] == kind)


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_it_passes_the_linter_and_the_schemas(values, tmp_path):
    linted = helm("lint", "--strict", values=values)
    assert linted.returncode == 0, linted.stdout
    # Kubernetes' own schemas lack the operator's PodMonitor.
    built_in = [manifest for manifest in render(values) if manifest["kind"] != "PodMonitor"]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(built_in))
    for version in "1.25", "1.37":
        validate = [
            CACHE / "venv/bin/kubernetes-validate",
            "--strict",
            "-k",
            version,
            tmp_path / "all.yaml",
        ]
        said = subprocess.run(validate, capture_output=True, text=True).stdout
        assert said.count(" passed for resource ") == len(built_in) == 6, said


def test_the_pods_meet_the_restricted_standard():
    pod = of_kind("StatefulSet", EVERYTHING)["spec"]["template"]["spec"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert {kind for volume in pod["volumes"] for kind in volume} == {
        "name",
        "configMap",
        "emptyDir",
        "secret",
    }
    assert [container["securityContext"] for container in pod["containers"]] == 2 * [
        {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
    ]


def test_values_reach_the_server_as_they_were_typed():
    values = {
        "config": {"preAllocSize": 4194304, "note": "a\\b\nserver.9=x"},
        "flags": {"jute.maxbuffer": 4194304},
    }
    lines = of_kind("ConfigMap", values)["data"]["zoo-1.cfg"].splitlines()
    assert {"preAllocSize=4194304", r"note=a\\b\nserver.9=x"} < set(lines)
    server = of_kind("StatefulSet", values)["spec"]["template"]["spec"]["containers"][0]
    assert server["command"][-1] == "-Djute.maxbuffer=4194304"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {}}, "set image.repository"),
        ({"replicaCount": 2}, "3 or more"),
        ({"config": {"dataDir": "/tmp"}}, "remove dataDir"),
        ({"config": {"server.9": "a:1:2"}}, "remove server.9"),
        ({"config": {"autopurge": {"purgeInterval": 2}}}, "must be one value"),
        ({"backup": {"destination": "/data/backup"}}, "backup.existingClaim"),
    ],
)
def test_values_that_cannot_work_are_refused(values, cause):
    done = helm("template", "zk", values=values)
    assert done.returncode == 1
    assert cause in done.stderr


def put_secret(node, name, pki, issuer):
    """Gives the certificate."""
    names = "subjectAltName=DNS:*.zk-ringkeeper-members.apps.svc.cluster.local"
    holder = pki.issue("/CN=member", [names], issuer)
    files = {"tls.key": holder.key, "tls.crt": holder.certificate, "ca.crt": issuer.certificate}
    node.put(name, {file: path.read_text().strip() for file, path in files.items()})
    return holder.certificate.read_text()


def voters(client):
    config = client.all_ok([ops.sync(), ops.get_data("/zookeeper/config")])[1][0].decode()
    return sorted(map(int, re.findall(r"server\.(\d+)=.*:participant", config)))


@pytest.mark.timeout(400)
def test_an_ensemble_restarts_grows_and_shrinks_with_its_data_and_sessions(
    tmp_path, pki, namespaces
):
    values = {
        "config": {"preAllocSize": 1024, "maxSessionTimeout": 400_000},
        "storage": {"log": {"size": "1Gi"}},
        "tls": {"clients": {"secretName": "clients"}, "members": {"secretName": "members"}},
        "backup": {"destination": "/backup/zk", "existingClaim": "backups"},
    }
    context = pki.context(pki.client)
    with Node(tmp_path) as node:

        def connect(ordinal, session=None):
            pod = node.pods[ordinal]
            secured = context.wrap_socket(pod.dial("client-tls"), server_hostname=pod.host)
            return Client(secured).handshake(session, timeout_ms=400_000)

        put_secret(node, "clients", pki, pki.ca)
        put_secret(node, "members", pki, pki.issue("/CN=Members", [AUTHORITY], self_signed=True))
        node.apply(render(values))
        owner = connect(0)
        owner.all_ok([ops.create("/kept", b"1"), ops.create("/held", flags=ops.EPHEMERAL)])
        assert voters(owner) == [1, 2, 3]
        assert "epoll" in node.pods[0].log()
        with pytest.raises(ConnectionRefusedError):
            node.pods[0].dial("2181")
        notes = node.pods[0].template["metadata"]["annotations"]
        assert "ringkeeper_info" in node.pods[0].get(
            notes["prometheus.io/port"], notes["prometheus.io/path"]
        )

        renewed = put_secret(node, "clients", pki, pki.ca)
        assert ssl.DER_cert_to_PEM_cert(connect(1).socket.getpeercert(True)) == renewed

        def upgrade(changes):
            """Gives how many pods were replaced."""
            before = dict(node.pods)
            values.update(changes)
            node.apply(render(values))
            return sum(node.pods.get(ordinal, pod) is not pod for ordinal, pod in before.items())

        def check(count):
            for ordinal in range(count):
                with connect(ordinal, owner.session) as client:
                    assert voters(client) == list(range(1, count + 1))
                    assert client.ok(ops.get_data("/kept"))[0] == b"1"
                    assert client.ok(ops.exists("/held")).owner == owner.session.id

        assert upgrade({"config": values["config"] | {"maxClientCnxns": 100}}) == 3
        check(3)

        assert upgrade({"replicaCount": 5}) == 0
        observer = connect(0)
        wait_for(lambda: voters(observer) == [1, 2, 3, 4, 5], "five voters")
        check(5)
        assert upgrade({"config": values["config"] | {"maxClientCnxns": 200}}) == 5
        check(5)
        assert node.pods[4].run("ringkeeper", "member", "list").count("voter ") == 5

        for member in 5, 4:
            node.pods[0].run("ringkeeper", "member", "remove", member)
        assert upgrade({"replicaCount": 3}) == 0
        check(3)
        connect(1).ok(ops.create("/last"))

        def has_last_write():
            into = tempfile.mkdtemp(dir=tmp_path)
            run("restore", node.pods[0].volume("backup") / "zk", "--into", into)
            return "/last" in run("inspect", "tree", into).stdout

        wait_for(has_last_write, "the backup")
