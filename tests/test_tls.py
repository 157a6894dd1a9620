"""TLS on the client ports."""

import functools
import http.server
import select
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack

import pytest
from kazoo.client import KazooClient

from harness import Acl, Err, ops, wait_for
from harness.pki import AUTHORITY, FOR_HOST, PASSWORD, RSA, TlsClient, curve, keytool, openssl
from harness.ports import HOST
from harness.programs import RINGKEEPER, java_command

pytestmark = pytest.mark.own_behaviour


def secure(lab, pki, config=None):
    """A server, not yet started, with a plain port for the harness and a secure one."""
    ports = {"secureClientPort": lab.ports.take(), "secureClientPortAddress": HOST}
    return lab.server(config={**ports, "ringkeeper.shards": 2, **pki.settings(), **(config or {})})


@pytest.fixture(scope="module")
def pinned(pki):
    """Certificates that are themselves in the shared server's trust store."""
    issue = functools.partial(pki.issue, self_signed=True)
    return {
        "plain": issue("/CN=plain", ["basicConstraints=CA:false"]),
        "authority": issue("/CN=authority", [AUTHORITY]),
        "v1": issue("/CN=v1"),
    }


@pytest.fixture(scope="module")
def server(module_lab, pki, pinned):
    trusted = b"".join(holder.certificate.read_bytes() for holder in [pki.ca, *pinned.values()])
    config = {
        "ssl.trustStore.location": pki.file(".pem", trusted),
        "client.portUnification": "true",
        "X509AuthenticationProvider.superUser": "CN=root",
    }
    return secure(module_lab, pki, config).start()


def dial(server, context):
    return TlsClient(server.config["secureClientPort"], context)


def subject(server, context):
    with dial(server, context).handshake() as client:
        return dict(client.ok(ops.who_am_i())).get("x509")


def assert_refused(server, context, reason):
    before = server.log().count(reason)
    with pytest.raises(OSError):
        subject(server, context)
    wait_for(lambda: server.log().count(reason) > before, f"{reason} in the log")


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_slow_reader_gets_every_pipelined_reply(server, root, pki, version):
    context = pki.context(pki.client)
    context.minimum_version = context.maximum_version = version
    values = [bytes([size % 251]) * size for size in (0, 100, 16_384, 70_001, 1_000_000)]
    with dial(server, context).handshake() as client:
        for index, value in enumerate(values):
            client.ok(ops.create(f"{root}/{index}", value))
        client.send(
            *[ops.get_data(f"{root}/{index % 5}") for index in range(100)], ops.close_session()
        )
        for index in range(100):
            assert client.receive().value[0] == values[index % 5]
        assert client.receive().err == Err.OK
        assert client.read_to_end() == b""


def test_words_are_answered_inside_tls_and_on_a_unified_port(server, pki):
    for port in server.port, server.config["secureClientPort"]:
        with TlsClient(port, pki.context(pki.client)) as client:
            client.write(b"conf")
            line = f"secureClientPort={server.config['secureClientPort']}\n"
            assert line in client.read_to_end().decode()
    assert server.word("ruok") == "imok"


def test_the_secure_port_takes_no_plain_client(server):
    with socket.create_connection((HOST, server.config["secureClientPort"])) as plain:
        plain.sendall(b"ruok")
        with pytest.raises(ConnectionResetError):
            plain.recv(4)
    server.wait_for_log("does not speak TLS")


def test_a_damaged_record_ends_only_its_connection(server, pki):
    with dial(server, pki.context(pki.client)).handshake() as client:
        socket.socket.sendall(client.socket, b"\x17\x03\x03\x00\x20" + bytes(32))
        server.wait_for_log("its TLS failed")
    assert subject(server, pki.context(pki.client)) == "CN=client,O=Example"


def test_acls_name_certificates_and_the_superuser_passes_them(server, root, pki):
    path, acl = f"{root}/mine", [Acl(31, "x509", "CN=client,O=Example")]
    with dial(server, pki.context(pki.client)).handshake() as owner:
        owner.ok(ops.create(path, acl=acl))
        owner.ok(ops.auth("", "x509"))
        owner.ok(ops.get_data(path))
    for name, expected in ("/CN=other", Err.NO_AUTH), ("/CN=root", Err.OK):
        with dial(server, pki.context(pki.issue(name))).handshake() as client:
            assert client.call(ops.get_data(path)).err == expected
    assert server.connect().call(ops.get_data(path)).err == Err.NO_AUTH
    assert server.connect().call(ops.auth("CN=root", "x509")).err == Err.AUTH_FAILED


def test_certificates_that_java_accepts_are_accepted(server, pki, pinned):
    middle = pki.issue("/CN=middle", [AUTHORITY])
    for name, holder in {
        "plain": pinned["plain"],
        "authority": pinned["authority"],
        "v1": pinned["v1"],
        "old": pki.issue("/CN=old", kind=RSA),
        "p521": pki.issue("/CN=p521", kind=curve(521)),
        "deep": pki.issue("/CN=deep", issuer=middle),
        "middle": middle,
        "under": pki.issue("/CN=under", issuer=pinned["v1"]),
    }.items():
        for version in ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3:
            context = pki.context(holder)
            context.maximum_version = version
            assert subject(server, context) == f"CN={name}"


def test_other_certificates_are_refused_with_the_reason(server, pki, pinned):
    namesake = pki.issue("/CN=Root", [AUTHORITY], self_signed=True)
    for holder, reason in [
        (None, "no certificates: give it a key store"),
        (pki.issue("/CN=stranger", self_signed=True), 'unknown issuer, "CN=stranger"; add'),
        (pki.issue("/CN=root", issuer=namesake), 'is not signed by the key of "CN=Root"'),
        (pki.issue("/CN=root", issuer=pinned["plain"]), '"CN=plain" is not an authority'),
        (pki.issue("/CN=late", issued_in_days=-3), '"CN=late" expired on'),
        (pki.issue("/CN=early", issued_in_days=1), '"CN=early" is not valid before'),
        (pki.issue("/CN=web", ["extendedKeyUsage=serverAuth"]), "with clientAuth in its"),
        (pki.issue("/CN=mute", ["keyUsage=keyAgreement"]), "with digitalSignature in its"),
    ]:
        assert_refused(server, pki.context(holder), reason)


def test_sessions_are_served_beside_stalled_handshakes(server, pki):
    stalled = [socket.create_connection((HOST, server.port)) for _ in range(200)]
    for caller in stalled:
        caller.sendall(b"\x16\x03\x01\x02\x00\x01")
    assert subject(server, pki.context(pki.client)) == "CN=client,O=Example"
    for caller in stalled:
        caller.close()


def test_a_session_does_not_wait_behind_a_storm_of_handshakes(lab, pki):
    """Each hello costs the server an RSA signature, and all of them are there before the reads."""
    costly = pki.issue("/CN=server", [FOR_HOST], kind=["rsa:3072"])
    config = {"ringkeeper.shards": 1, "nio.sessionlessCnxnTimeout": 600_000}
    server = secure(lab, pki, pki.settings(holder=costly) | config).start()
    hello = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        pki.context(None).wrap_bio(ssl.MemoryBIO(), hello, server_hostname=HOST).do_handshake()
    hello, answered = hello.read(), select.poll()
    with dial(server, pki.context(pki.client)).handshake() as client, ExitStack() as callers:
        address = HOST, server.config["secureClientPort"]
        storm = [callers.enter_context(socket.create_connection(address)) for _ in range(500)]
        server.pause()
        for caller in storm:
            caller.sendall(hello)
            answered.register(caller, select.POLLIN)
        server.resume()
        wait_for(lambda: answered.poll(0), "the storm to begin")
        for _ in range(10):
            client.ok(ops.get_data("/"))
        assert len(answered.poll(0)) < len(storm)
        wait_for(lambda: len(answered.poll(0)) == len(storm), "every hello to be answered")
        assert {caller.recv(1) for caller in storm} == {b"\x16"}


def test_a_stalled_handshake_is_dropped_in_time(lab, pki):
    server = secure(lab, pki, {"nio.sessionlessCnxnTimeout": 300}).start()
    with socket.create_connection((HOST, server.config["secureClientPort"]), 60) as caller:
        assert caller.recv(1) == b""
    server.wait_for_log("it took too long")


def test_kazoo_connects(server, root, pki):
    files = {"ca": pki.ca.certificate, "certfile": pki.client.chain, "keyfile": pki.client.key}
    client = KazooClient(server.address, use_ssl=True, **{k: str(v) for k, v in files.items()})
    client.start(60)
    client.set(root, b"kazoo")
    assert client.get(root)[0] == b"kazoo"
    client.stop()
    client.close()


NAMES = [
    *["", " ", "me", "CN=", "=me", "CN=me", "cn = me , o = Ex", "CN=a;O=b", "CN=a+OU=b", "CN=a,"],
    *[",CN=a", "CN=a+", "CN=a,b", r"CN=a\,b", r"CN=a\b", "CN=a\\", r"CN=\41", r"CN=\4", "CN=a=b"],
    *['CN="a,b"', 'CN="a', 'CN="a"b', 'CN="a" ,O=b', "CN=a<b", "CN=#0c0161", "CN=#0c02", "CN=#"],
    *["CN=#zz", "CN=a#b", "FOO=a", "E=a@b", "EMAILADDRESS=a@b", "SERIALNUMBER=1", "2.5.4.3=a"],
    *["OID.2.5.4.3=a", "1=a", "3.1=a", "1.40=a", "2.999=a", "1..2=a", "DC=x,UID=y", "CN=*"],
    *["CN=a>b", 'CN=a"b', r"CN=a\<b", 'CN="a<b"'],
]


def test_the_java_client_and_the_server_agree_on_names(lab, pki):
    """The server has keytool's own stores: a self-signed key in JKS, named only by its CN."""
    keys, trust, own = pki.path(".jks"), pki.path(".jks"), pki.path(".pem")
    jks = ["-storetype", "JKS", "-keypass", PASSWORD]
    keytool(keys, "-genkeypair", "-keyalg", "RSA", "-dname", "CN=localhost", *jks)
    keytool(keys, "-exportcert", "-rfc", "-file", own)
    keytool(trust, "-importcert", "-file", pki.ca.certificate)
    stores = {"ssl.keyStore.location": keys, "ssl.keyStore.password": PASSWORD}
    stores |= {"ssl.trustStore.location": trust, "ssl.trustStore.password": PASSWORD}
    server = secure(lab, pki, stores).start()
    odd = pki.issue(
        r'/DC=org/C=DE/ST=#1/L= Köln /O=A, B \+ "C" <d>;e=f\\/OU=x+UID=y/street=s/title=t'
        "/serialNumber=7/CN=me/emailAddress=me@example.org"
    )
    flags = {
        "clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty",
        "client.secure": "true",
        "ssl.keyStore.location": pki.pkcs12(odd),
        "ssl.keyStore.password": PASSWORD,
        "ssl.trustStore.location": own,
    }
    java, *rest = java_command("TlsTour")
    command = [java, *(f"-Dzookeeper.{key}={value}" for key, value in flags.items()), *rest]
    command += [f"localhost:{server.config['secureClientPort']}", str(odd.certificate), *NAMES]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    size, ours, javas, *disputed = done.stdout.splitlines()
    assert (size, ours, disputed) == ("500000", javas, [])


def test_client_certificates_can_be_optional(lab, pki):
    server = secure(lab, pki, {"ssl.clientAuth": "want"}).start()
    assert subject(server, pki.context(None)) is None
    assert subject(server, pki.context(pki.client)) == "CN=client,O=Example"
    assert_refused(server, pki.context(pki.issue("/CN=x", self_signed=True)), "unknown issuer")
    server.config |= {"ssl.clientAuth": "NONE", "ssl.trustStore.location": None}
    assert subject(server.restart(), pki.context(pki.client)) is None


def test_client_host_names_are_checked_on_request(lab, pki):
    server = secure(lab, pki, {"ssl.clientHostnameVerification": "true"}).start()
    by_name = pki.context(pki.issue("/CN=localhost"))
    assert subject(server, pki.context(pki.server)) == "CN=server"
    assert_refused(server, by_name, "does not name")
    server.config["ssl.allowReverseDnsLookup"] = "true"
    assert subject(server.restart(), by_name) == "CN=localhost"
    assert_refused(server, pki.context(pki.client), "does not name")


def test_protocols_and_ciphers_go_by_their_java_names(lab, pki):
    ciphers = "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
    config = {"ssl.protocol": "TLSv1.2", "ssl.ciphersuites": ciphers + ",TLS_AES_128_GCM_SHA256"}
    server, context = secure(lab, pki, config).start(), pki.context(pki.client)
    with dial(server, context) as client:
        assert client.socket.cipher()[:2] == ("ECDHE-ECDSA-AES128-GCM-SHA256", "TLSv1.2")
    server.wait_for_log("AES_128_CBC_SHA")
    server.config["ssl.enabledProtocols"] = "TLSv1.1,TLSv1.3"
    with dial(server.restart(), context) as client:
        assert client.socket.cipher()[:2] == ("TLS_AES_128_GCM_SHA256", "TLSv1.3")
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    assert_refused(server, context, "incompatible")


def test_stores_are_read_as_openssl_and_keytool_write_them(lab, pki):
    holder, secret = pki.issue("/CN=server", [FOR_HOST], kind=RSA), f"pass:{PASSWORD}"
    chain = holder.chain.read_bytes()

    def encrypted(*flags):
        key = openssl("pkcs8", "-topk8", "-in", holder.key, "-passout", secret, *flags)
        return pki.file(".pem", chain + key)

    by_keytool, trust_jks = pki.path(".p12"), pki.path(".jks")
    source = ["-srckeystore", pki.pkcs12(holder), "-srcstorepass", PASSWORD]
    keytool(by_keytool, "-importkeystore", *source)
    keytool(trust_jks, "-importcert", "-file", pki.ca.certificate, "-storetype", "JKS")
    from_windows = b"\xef\xbb\xbf" + holder.pem.read_bytes().replace(b"\n", b"\r\n")
    with_notes = openssl("pkcs12", "-in", by_keytool, "-passin", secret, "-nodes")
    traditional = openssl("rsa", "-in", holder.key, "-traditional")
    # As Vault's pem_bundle and cert-manager have it: the key first, in SEC 1.
    wide = pki.issue("/CN=server", [FOR_HOST], kind=curve(521))
    sec1 = openssl("ecparam", "-name", "secp521r1") + openssl("ec", "-in", wide.key, "-no_public")
    root_first = pki.ca.certificate.read_bytes() + wide.certificate.read_bytes()
    marked = openssl("x509", "-in", pki.ca.certificate, "-addtrust", "clientAuth")
    password = pki.file(".txt", f"{PASSWORD}\r\n".encode())
    config = {f"ssl.{store}.passwordPath": password for store in ("keyStore", "trustStore")}
    server = secure(lab, pki, config)
    for keys, trust in [
        (by_keytool, trust_jks),
        (pki.pkcs12(holder), pki.pkcs12(pki.ca, "-nokeys")),
        (pki.pkcs12(holder, "-legacy"), pki.ca.certificate),
        (encrypted(), pki.ca.certificate),
        (encrypted("-v2", "des3"), pki.ca.certificate),
        (encrypted("-v1", "PBE-SHA1-3DES"), pki.ca.certificate),
        (pki.file(".pem", from_windows), pki.file(".pem", from_windows)),
        (pki.file(".pem", with_notes), pki.ca.certificate),
        (pki.file(".pem", chain + traditional), pki.ca.certificate),
        (pki.file(".pem", sec1 + root_first.rstrip()), pki.file(".pem", marked)),
    ]:
        server.config |= {"ssl.keyStore.location": keys, "ssl.trustStore.location": trust}
        assert subject(server.start(), pki.context(pki.client)) == "CN=client,O=Example"
        server.kill()


def test_a_setting_or_store_that_cannot_be_used_stops_the_start(lab, pki):
    store = "ssl.keyStore.location"
    mismatched = pki.file(".pem", pki.client.key.read_bytes() + pki.server.chain.read_bytes())
    locked = openssl("pkcs8", "-topk8", "-in", pki.server.key, "-passout", f"pass:{PASSWORD}")
    for config, reason in [
        ({store: pki.pkcs12(pki.server)}, "password is wrong"),
        ({store: pki.file(".pem", locked)}, "password is wrong"),
        ({store: pki.file(".jks", b"\xfe\xed\xfe\xed" + b"\xff" * 99)}, "damaged"),
        ({store: pki.file(".jks", b"")}, "not JKS, PKCS12 or PEM"),
        ({store: pki.path(".pem")}, "No such file"),
        ({store: pki.server.chain}, "no private key"),
        ({store: mismatched}, "no certificate for its key"),
        ({store: pki.issue("/CN=weak", kind=["rsa:768"]).pem}, "of 1024 to 16384 bits"),
        ({store: pki.issue("/CN=rare", kind=["ed448"]).pem}, "or Ed25519; make a new key"),
        ({store: pki.file(".jceks", b"\xce" * 99)}, "keytool -importkeystore"),
        ({store: None}, "ssl.keyStore.location is not set"),
        ({"ssl.trustStore.location": None}, "ssl.trustStore.location is not set"),
        ({"ssl.trustStore.location": pki.server.key}, "no trusted certificate"),
        ({"ssl.keyStore.type": "BCFKS"}, "JKS, PKCS12 or PEM"),
        ({"ssl.enabledProtocols": "TLSv1.1"}, "leave nothing to use"),
        ({"ssl.clientAuth": "maybe"}, "need, want or none"),
        ({"ssl.crl": "yes"}, "true or false"),
        ({"ssl.ocsp": "true"}, "OCSP"),
        ({"ssl.ocsp": "yes"}, "true or false"),
        ({"ringkeeper.crlFile": pki.server.chain}, "revocation lists"),
    ]:
        server = secure(lab, pki, {"ssl.keyStore.password": "hunter2", **config}).launch()
        assert server.wait_for_exit() == 2
        assert reason in server.log()
        assert "hunter2" not in server.log()


def test_changed_stores_are_picked_up_and_broken_ones_are_not(lab, pki):
    keys = pki.file(".pem", pki.server.pem.read_bytes())
    trust = pki.file(".pem", pki.ca.certificate.read_bytes())
    config = {"ssl.keyStore.location": keys, "ssl.trustStore.location": trust}
    server = secure(lab, pki, {**config, "client.certReload": "true"}).start()
    newcomer = pki.issue("/CN=newcomer", self_signed=True)

    def server_name(holder):
        with dial(server, pki.context(holder)).handshake() as client:
            return client.socket.getpeercert()["subject"][0][0][1]

    with dial(server, pki.context(pki.client)).handshake() as early:
        keys.write_bytes(b"half written")
        assert server_name(pki.client) == "server"
        server.wait_for_log("keeping the earlier certificates")
        pki.issue("/CN=renewed", [FOR_HOST]).pem.replace(keys)
        trust.write_bytes(newcomer.certificate.read_bytes())
        assert server_name(newcomer) == "renewed"
        assert_refused(server, pki.context(pki.client), "unknown issuer")
        early.ok(ops.sync())


def test_a_reload_installs_only_what_is_valid_today(lab, pki):
    keys = pki.file(".pem", pki.server.pem.read_bytes())
    trust = pki.file(".pem", pki.ca.certificate.read_bytes())
    config = {"ssl.keyStore.location": keys, "ssl.trustStore.location": trust}
    server = secure(lab, pki, {**config, "client.certReload": "true"}).start()
    old = pki.issue("/CN=old", [AUTHORITY], issued_in_days=-3)
    issue = functools.partial(pki.issue, "/CN=new", [FOR_HOST])
    for store, parts, reason in [
        (keys, [issue(issued_in_days=-3).pem], '"CN=new" expired on'),
        (keys, [issue(issued_in_days=1).pem], '"CN=new" is not valid before'),
        (keys, [issue(issuer=old).pem], '"CN=old" expired on'),
        (keys, [pki.server.key, issue().chain], "no certificate for its key"),
        (trust, [old.certificate], "nothing in the trust store"),
    ]:
        before = store.read_bytes()
        pki.file(".pem", b"".join(part.read_bytes() for part in parts)).replace(store)
        with dial(server, pki.context(pki.client)).handshake() as client:
            assert client.socket.getpeercert()["subject"][0][0][1] == "server"
        server.wait_for_log(reason)
        store.write_bytes(before)


def test_a_certificate_that_came_early_is_installed_once_it_is_valid(lab, pki):
    keys = pki.file(".pem", pki.server.pem.read_bytes())
    server = secure(lab, pki, {"ssl.keyStore.location": keys, "client.certReload": "true"}).start()
    pki.issue("/CN=early", [FOR_HOST], issued_in_days=2 / 86_400).pem.replace(keys)

    def is_installed():
        with dial(server, pki.context(pki.client)).handshake() as client:
            return client.socket.getpeercert()["subject"][0][0][1] == "early"

    wait_for(is_installed, "the certificate to become valid")


def test_the_log_and_doctor_warn_of_a_certificate_that_others_will_refuse(lab, pki):
    holder = pki.issue("/CN=own", ["extendedKeyUsage=clientAuth"], issued_in_days=-3)
    server = secure(lab, pki, pki.settings(holder=holder)).start()
    command = [RINGKEEPER, "doctor", "--config", server.config_file]
    advice = " ".join(subprocess.run(command, capture_output=True, text=True).stdout.split())
    for text in "ssl.keyStore.location", holder.pem.name, "expired on", "with serverAuth in its":
        server.wait_for_log(text)
        assert text in advice


def test_revocation_lists_are_found_where_certificates_point(lab, pki):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=pki.directory)
    server = secure(lab, pki, {"ssl.crl": "true"}).start()

    def pointing_to(url):
        return pki.issue("/CN=pointer", [f"crlDistributionPoints=URI:{url}"])

    with http.server.HTTPServer((HOST, 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.05], daemon=True).start()
        for base in f"file://{pki.directory}", f"http://{HOST}:{web.server_port}":
            crl = pki.path(".crl")
            good, bad = pointing_to(f"{base}/{crl.name}"), pointing_to(f"{base}/{crl.name}")
            numbered = f"crlnumber={pki.file('.number', b'01')}"
            pem = pki.file(".pem", pki.revocation_list(bad, setup=numbered))
            crl.write_bytes(openssl("crl", "-in", pem, "-outform", "DER"))
            assert subject(server, pki.context(good)) == "CN=pointer"
            assert_refused(server, pki.context(bad), "is revoked")
            assert_refused(server, pki.context(pointing_to(f"{base}/none")), "none was found")
        web.shutdown()
    assert_refused(server, pki.context(pki.client), "none was found")

    namesake = pki.issue("/CN=Root", [AUTHORITY], self_signed=True)
    old = ["-crl_lastupdate", "20200101000000Z", "-crl_nextupdate", "20200102000000Z"]
    for crl, reason in [
        (pki.revocation_list(issuer=namesake), "the list is not signed by"),
        (pki.revocation_list(flags=old), "the list is out of date"),
    ]:
        assert_refused(server, pki.context(pointing_to(f"file:{pki.file('.crl', crl)}")), reason)


def test_a_file_of_lists_covers_v1_certificates_and_whole_chains(lab, pki):
    middle = pki.issue("/CN=middle", [AUTHORITY])
    good, bad = pki.issue("/CN=good", issuer=middle), pki.issue("/CN=bad", issuer=middle)
    lower = pki.revocation_list(bad, issuer=middle)
    lists = pki.file(".pem", pki.revocation_list() + lower)
    server = secure(lab, pki, {"ringkeeper.crlFile": lists}).start()
    assert subject(server, pki.context(good)) == "CN=good"
    assert_refused(server, pki.context(bad), "is revoked")

    def is_refused():
        try:
            return not subject(server, pki.context(good))
        except OSError:
            return True

    pki.file(".pem", pki.revocation_list(middle) + lower).replace(lists)
    wait_for(is_refused, "the new list to count")
    assert subject(server, pki.context(pki.client)) == "CN=client,O=Example"
