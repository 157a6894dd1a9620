"""Every kind of key that keytool makes serves on every port, and in our own commands."""

import ssl
import subprocess

import pytest

from harness import Kind, ops
from harness.load import assert_replicates
from harness.pki import PASSWORD, TlsClient
from harness.ports import HOST
from harness.programs import RINGKEEPER, java_command

pytestmark = pytest.mark.own_behaviour

# The era of the ciphers, the type of the store, and the key.
STORES = {
    "p256": "legacy PKCS12 EC -groupname secp256r1",
    "p384": "current JKS EC -groupname secp384r1",
    "p521": "current PKCS12 EC -groupname secp521r1",
    "rsa1024": "legacy PKCS12 RSA -keysize 1024",
    "rsa2048": "current JKS RSA -keysize 2048",
    "pss": "current PKCS12 RSASSA-PSS -keysize 2048",
    "ed25519": "current JKS Ed25519",
}
VERSIONS = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3


@pytest.fixture(scope="module")
def stores(pki):
    """Key stores by name. `both` has a key for each side, and `trust` has all certificates."""
    paths = {name: pki.path(".jks" if "JKS" in words else ".p12") for name, words in STORES.items()}
    paths["both"] = pki.path(".p12")
    commands, certificates = [], []

    def generate(store, alias, era, kind, *key):
        certificates.append(pki.path(".pem"))
        common = ["-keystore", store, "-storetype", kind, "-storepass", PASSWORD, "-alias", alias]
        names = ["-dname", f"CN={alias}", "-ext", f"san=ip:{HOST}", "-keypass", PASSWORD]
        commands.append([era, "-genkeypair", *common, *names, "-keyalg", *key])
        commands.append([era, "-exportcert", *common, "-rfc", "-file", certificates[-1]])

    for name, words in STORES.items():
        generate(paths[name], name, *words.split())
    for side in "client", "server":
        generate(paths["both"], side, "current", "PKCS12", "EC", "-ext", f"eku={side}Auth")
    java, *rest = java_command("Keytool")
    exports = ["--add-exports", "java.base/sun.security.tools.keytool=ALL-UNNAMED"]
    lines = ["\t".join(map(str, command)) for command in commands]
    done = subprocess.run([java, *exports, *rest, *lines], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return paths | {"trust": pki.file(".pem", b"".join(path.read_bytes() for path in certificates))}


def settings(prefix, stores, name):
    return {
        f"{prefix}keyStore.location": stores[name],
        f"{prefix}keyStore.password": PASSWORD,
        f"{prefix}trustStore.location": stores["trust"],
    }


@pytest.mark.parametrize("name", [*STORES, "both"])
def test_a_key_serves_clients_the_admin_port_and_the_shell(lab, stores, name):
    port, admin = lab.ports.take(), lab.ports.take()
    config = {"secureClientPort": port, "secureClientPortAddress": HOST, "ssl.clientAuth": "want"}
    config |= {"admin.enableServer": "true", "admin.forceHttps": "true"}
    config |= {"admin.serverPort": admin, "admin.serverAddress": HOST}
    config |= settings("ssl.", stores, name) | settings("ssl.quorum.", stores, name)
    lab.server(config=config).start()
    for version in VERSIONS:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_ciphers("DEFAULT:@SECLEVEL=1")
        context.load_verify_locations(stores["trust"])
        context.maximum_version = version
        with TlsClient(port, context).handshake() as client:
            client.ok(ops.get_data("/"))
        with TlsClient(admin, context) as client:
            client.write(b"GET /commands/ruok HTTP/1.0\r\n\r\n")
            assert b" 200 " in client.socket.recv(100)
    command = [RINGKEEPER, "shell", "-s", f"{HOST}:{port}", "--trust-store", stores["trust"]]
    command += ["--key-store", stores[name], "--key-store-password", PASSWORD, "whoami"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert f"CN={'client' if name == 'both' else name}" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("protocol", "names"),
    [("TLSv1.3", ["p521", "ed25519", "pss"]), ("TLSv1.2", ["pss", "rsa1024", "p521"])],
    ids=["tls13", "tls12"],
)
def test_java_and_ringkeeper_take_each_others_keys(lab, stores, protocol, names):
    """The one link that RSASSA-PSS allows in TLS 1.2 is to Java, so Java leads."""
    config = {"sslQuorum": "true", "ssl.quorum.enabledProtocols": protocol, "ringkeeper.shards": 1}
    ensemble = lab.ensemble([Kind.RINGKEEPER, Kind.RINGKEEPER, Kind.ZOOKEEPER], config=config)
    for member, name in zip(ensemble.members, names, strict=True):
        member.config |= settings("ssl.quorum.", stores, name)
    first, _, java = ensemble.members
    java.launch()
    first.start()
    ensemble.start()
    assert_replicates(ensemble.members, "/keys")
