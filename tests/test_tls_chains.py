"""Certificate chains get the verdict that ZooKeeper's own trust manager gives them."""

import socket
import ssl
import subprocess

import pytest

from harness import ops
from harness.pki import AUTHORITY, FOR_HOST, RSA, TlsClient, curve
from harness.ports import HOST
from harness.programs import RINGKEEPER, java_command

pytestmark = pytest.mark.own_behaviour

PLAIN = "basicConstraints=CA:false"
POLICY, OTHER_POLICY = "certificatePolicies=1.2.3.4", "certificatePolicies=1.2.3.5"
ANY_POLICY = "certificatePolicies=2.5.29.32.0"
REQUIRED = "policyConstraints=critical,requireExplicitPolicy:0"
MAPPING = "policyMappings=critical,1.2.3.4:1.2.3.5"
NOTICE = "@notice\n[notice]\npolicyIdentifier=1.2.3.4\nCPS.1=urn:example"
OURS = "dirName:ours\n[ours]\nO=EXAMPLE"
PSS = ["-sigopt", "rsa_padding_mode:pss", "-sigopt"]


def permits(name):
    return f"nameConstraints=critical,permitted;{name}"


def excludes(name):
    return f"nameConstraints=critical,excluded;{name}"


def named(name):
    return f"subjectAltName={name}"


# The extensions of a certificate from the root.
LEAVES = [
    [],
    [PLAIN],
    [AUTHORITY],
    ["keyUsage=critical,digitalSignature"],
    ["keyUsage=keyAgreement"],
    ["keyUsage=critical,nonRepudiation,keyEncipherment"],
    ["extendedKeyUsage=critical,clientAuth"],
    ["extendedKeyUsage=serverAuth"],
    ["extendedKeyUsage=anyExtendedKeyUsage"],
    ["extendedKeyUsage=codeSigning"],
    ["extendedKeyUsage=msSGC"],
    ["nsCertType=client"],
    ["nsCertType=server"],
    ["nsCertType=critical,client,server"],
    ["1.2.3.4=ASN1:NULL"],
    ["1.2.3.4=critical,ASN1:NULL"],
    ["crlDistributionPoints=critical,URI:urn:example"],
    ["certificatePolicies=critical,1.2.3.4"],
    [f"certificatePolicies={NOTICE}"],
    [f"certificatePolicies=critical,{NOTICE}"],
    [named("critical,DNS:under_score,URI:spiffe://example.com/zk")],
    [REQUIRED],
]

# The further extensions of each intermediate from the top down, and then those of the certificate.
PATHS = [
    [["keyUsage=critical,digitalSignature"], []],
    [["extendedKeyUsage=critical,codeSigning"], []],
    [["1.2.3.4=critical,ASN1:NULL"], []],
    [["inhibitAnyPolicy=critical,0", "policyConstraints=critical,inhibitPolicyMapping:0"], []],
    [[POLICY, REQUIRED], [POLICY]],
    [[POLICY, REQUIRED], [OTHER_POLICY]],
    [[POLICY, REQUIRED], []],
    [[ANY_POLICY, REQUIRED], [POLICY]],
    [[POLICY, REQUIRED], [ANY_POLICY]],
    [[POLICY, REQUIRED, "inhibitAnyPolicy=0"], [ANY_POLICY]],
    [[POLICY, REQUIRED, "inhibitAnyPolicy=critical,0"], [ANY_POLICY]],
    [[POLICY, REQUIRED, MAPPING], [OTHER_POLICY]],
    [[POLICY, REQUIRED, MAPPING], [POLICY]],
    [[POLICY, f"{REQUIRED},inhibitPolicyMapping:0"], [POLICY, MAPPING], [OTHER_POLICY]],
    [[POLICY, "policyMappings=1.2.3.4:2.5.29.32.0"], []],
    [["policyConstraints=requireExplicitPolicy:1"], []],
    [["policyConstraints=requireExplicitPolicy:2"], []],
    [[permits(OURS)], []],
    [[excludes(OURS)], []],
    [[permits("dirName:theirs\n[theirs]\nO=Other")], []],
    [[permits("DNS:example.com")], [named("DNS:*.example.com,IP:10.0.0.1")]],
    [[permits("DNS:example.com")], [named("DNS:zk.example.com,DNS:badexample.com")]],
    [[permits("DNS:example.com")], []],
    [[permits("DNS:leaf")], []],
    [[excludes("DNS:example.com")], [], [named("DNS:zk.EXAMPLE.com")]],
    [[permits("IP:10.0.0.0/255.0.0.0")], [named("IP:10.1.2.3")]],
    [[permits("IP:10.0.0.0/255.0.0.0")], [named("IP:11.1.2.3")]],
    [[permits("IP:10.0.0.0/255.0.0.0")], [named("IP:::1")]],
    [[permits("email:example.com")], [named("email:me@example.com")]],
    [[permits("email:example.com")], [named("email:me@sub.example.com")]],
    [[permits("URI:.example.com")], [named("URI:spiffe://zk.example.com/a")]],
    [[permits("URI:example.com")], [named("URI:spiffe://zk.example.com/a")]],
]


class Chains:
    """Each chain is a list of holders, in the order in which they are sent."""

    def __init__(self, pki):
        self.pki, self.trusted, self.chains, self.count = pki, [pki.ca], {}, 0

    def leaf(self, issuer=None, extensions=(PLAIN,), **options):
        return self.pki.issue("/O=Example/CN=leaf", extensions, issuer, **options)

    def authority(self, issuer=None, extensions=(AUTHORITY,), **options):
        self.count += 1
        return self.pki.issue(f"/O=Example/CN=CA {self.count}", extensions, issuer, **options)

    def anchor(self, extensions=(AUTHORITY,), self_signed=True, **options):
        self.trusted.append(self.authority(None, extensions, self_signed=self_signed, **options))
        return self.trusted[-1]

    def add(self, name, *holders):
        self.chains[name] = holders

    def add_under(self, name, *above, **options):
        self.add(name, self.leaf(above[0], **options), *above)


def add_extensions(table):
    for extensions in LEAVES:
        table.add(str(extensions), table.leaf(None, extensions))
    for *levels, own in PATHS:
        above = []
        for extensions in levels:
            above.insert(0, table.authority(above[0] if above else None, [AUTHORITY, *extensions]))
        table.add_under(str([*levels, own]), *above, extensions=[PLAIN, *own])


def add_algorithms(table):
    pss = ["rsa-pss", "-pkeyopt", "rsa_keygen_bits:2048"]
    kinds = [curve(256), curve(384), curve(521), ["ed25519"], RSA, ["rsa:1024"], pss]
    for kind in kinds:
        root = table.anchor(kind=kind)
        table.add(f"a key of {kind}", table.leaf(key=root.key))
        for digest in [[]] if kind == ["ed25519"] else [["-sha1"], ["-sha256"], ["-sha512"]]:
            table.add_under(f"signed by {kind} with {digest}", root, flags=digest)
        if kind == RSA:
            for flags in ["-md5"], [*PSS, "rsa_pss_saltlen:max"], [*PSS, "rsa_pss_saltlen:digest"]:
                table.add_under(f"signed with {flags}", root, flags=flags)
    table.add("a short key", table.leaf(kind=["rsa:1016"]))
    table.add_under("an intermediate with a short key", table.authority(kind=["rsa:768"]))
    table.add_under("a root with a short key", table.anchor(kind=["rsa:768"]))


def add_shapes(table):
    pki, upper = table.pki, table.authority()
    lower = table.authority(upper)
    leaf = table.leaf(lower)
    table.add("with the root", leaf, lower, upper, pki.ca)
    table.add("out of order", leaf, pki.ca, upper, lower)
    table.add("with a stranger and a copy", leaf, pki.client, lower, lower, upper)
    table.add("with a gap", leaf, upper)
    table.add("expired", table.leaf(issued_in_days=-3))
    table.add("not yet valid", table.leaf(issued_in_days=1))
    table.add("self-signed", table.leaf(self_signed=True))
    table.add("no subject", pki.issue("/", [named("critical,DNS:zk")]))
    table.add("no subject, and names not critical", pki.issue("/", [FOR_HOST]))
    table.add_under("a namesake of the root", pki.issue("/CN=Root", [AUTHORITY], self_signed=True))
    other_case = pki.issue("/CN=ROOT", [AUTHORITY], self_signed=True, key=pki.ca.key)
    table.add("the root in other letters", table.leaf(other_case))
    table.add_under("an expired intermediate", table.authority(issued_in_days=-3))
    table.add_under("an intermediate that is no authority", table.authority(None, [PLAIN]))
    table.add_under("a v1 intermediate", table.authority(None, []))
    last = table.authority(None, [f"{AUTHORITY},pathlen:0"])
    table.add_under("within the path length", last)
    table.add_under("beyond the path length", table.authority(last), last)
    rolled = pki.issue(f"/O=Example/CN=CA {table.count - 1}", [AUTHORITY], last)
    table.add_under("a new key does not count in the path length", rolled, last)
    deep = [lower, upper]
    for _ in range(4):
        deep.insert(0, table.authority(deep[0]))
    table.add_under("six intermediates", *deep)
    table.add("six intermediates out of order", table.leaf(deep[0]), *reversed(deep))
    table.add("five intermediates out of order", table.leaf(deep[1]), *reversed(deep[1:]))


def add_anchors(table):
    stranger = table.authority(self_signed=True)
    table.trusted.append(table.authority(stranger))
    table.add_under("a trusted intermediate", table.trusted[-1], stranger)
    for name, anchor in {
        "no authority": table.anchor([PLAIN]),
        "v1": table.anchor([]),
        "v1 from the root": table.anchor([], self_signed=False),
        "expired": table.anchor(issued_in_days=-3),
        "for another use": table.anchor([AUTHORITY, "keyUsage=cRLSign", "extendedKeyUsage=msSGC"]),
        "constrained": table.anchor([AUTHORITY, permits("DNS:example.com")]),
    }.items():
        table.add(f"trusted itself: {name}", anchor)
        table.add(f"from an anchor: {name}", table.leaf(anchor))


def lax_context(protocol, key, chain):
    context = ssl.SSLContext(protocol)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.load_cert_chain(chain, key)
    return context


def server_admits(port, key, chain):
    context = lax_context(ssl.PROTOCOL_TLS_CLIENT, key, chain)
    try:
        with TlsClient(port, context).handshake() as client:
            return "x509" in dict(client.ok(ops.who_am_i()))
    except OSError:
        return False


def shell_accepts(trust, key, chain):
    context = lax_context(ssl.PROTOCOL_TLS_SERVER, key, chain)
    with socket.create_server((HOST, 0)) as listener:
        listener.settimeout(60)
        command = [RINGKEEPER, "shell", "-s", f"{HOST}:{listener.getsockname()[1]}"]
        command += ["--trust-store", trust, "--no-hostname-verification", "ls", "/"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as shell:
            try:
                with context.wrap_socket(listener.accept()[0], server_side=True):
                    return True
            except (ssl.SSLError, ConnectionError):
                return False
            finally:
                shell.kill()


def test_chains_are_judged_as_java_judges_them(lab, pki):
    table = Chains(pki)
    for add in add_extensions, add_algorithms, add_shapes, add_anchors:
        add(table)

    def bundle(holders):
        return pki.file(".pem", b"".join(holder.certificate.read_bytes() for holder in holders))

    trust = bundle(table.trusted)
    files = {name: bundle(chain) for name, chain in table.chains.items()}
    command = [*java_command("JudgeChains"), trust, *files.values()]
    verdicts = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    javas = dict(zip(files, verdicts.splitlines(), strict=True))
    assert set(javas.values()) == {"true true", "true false", "false true", "false false"}

    port = lab.ports.take()
    config = {"secureClientPort": port, "secureClientPortAddress": HOST, **pki.settings()}
    lab.server(config=config | {"ssl.trustStore.location": trust}).start()
    wrong = []
    for name, file in files.items():
        key = table.chains[name][0].key
        from_client, from_server = (word == "true" for word in javas[name].split())
        if server_admits(port, key, file) != from_client:
            wrong.append(f"a client with {name}: Java says {from_client}")
        # The sides differ only in how they judge the first certificate.
        if len(table.chains[name]) == 1 and shell_accepts(trust, key, file) != from_server:
            wrong.append(f"a server with {name}: Java says {from_server}")
    assert not wrong, "\n".join(wrong)
