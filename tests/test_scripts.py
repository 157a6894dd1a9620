"""The counterparts of ZooKeeper's scripts, other than zkServer.sh, which test_install.py has."""

import json
import re
import socket

import pytest

from harness import Acl, Kind, ops, wait_for, web
from harness.commands import execute, repair
from harness.files import log_records, overwrite, stored
from harness.kerberos import REALM
from harness.load import churn
from harness.pki import PASSWORD
from harness.ports import HOST
from harness.programs import JAVA, REPOSITORY, RINGKEEPER, classpath
from harness.records import ALL
from harness.sasl import JAAS_FLAG, give_jaas, jaas_section

pytestmark = pytest.mark.own_behaviour

SCRIPTS = REPOSITORY / "packaging/bin"
TXN_TOOLKIT = "org.apache.zookeeper.server.persistence.TxnLogToolkit"
SNAPSHOT_TOOLKIT = "org.apache.zookeeper.server.SnapshotFormatter"
EXTENDED = {"zookeeper.extendedTypesEnabled": "true"}


def script(name, *arguments, status=0, **env):
    done = execute(SCRIPTS / name, *arguments, status=status, env={"RINGKEEPER": RINGKEEPER, **env})
    assert "hunter" not in done.stdout + done.stderr
    return done


def flags(properties):
    return " ".join(f"-D{name}={value}" for name, value in properties.items())


def java(main, *arguments):
    # Newer releases of Java put a narrow space before AM and PM.
    command = [*JAVA, "-Duser.language=en", "-Duser.country=US", flags(EXTENDED)]
    return execute(*command, "-cp", classpath(), main, *arguments).stdout.replace("\u202f", " ")


@pytest.fixture(scope="module")
def secured(module_lab, pki):
    users = jaas_section("Server", {"user_ann": "ann-hunter2", "user_bob": "bob-hunter2"})
    server = give_jaas(module_lab.server(), users)
    server.config |= {"secureClientPort": module_lab.ports.take(), "secureClientPortAddress": HOST}
    server.config |= pki.settings()
    return server.start()


@pytest.fixture(scope="module")
def logins(pki):
    ann = jaas_section("Client", {"username": "ann", "password": "${key}"})
    bob = jaas_section("Other", {"username": "bob", "password": "bob-hunter2"})
    return flags({JAAS_FLAG: pki.file(".conf", (ann + bob).encode()), "key": "ann-hunter2"})


def test_zkcli_logs_in_as_its_flags_say(secured, logins, tmp_path):
    def who(*arguments, **env):
        done = script("zkCli.sh", *arguments, "-server", secured.address, "whoami", **env)
        return re.findall("sasl: (.*)", done.stdout)

    other = "-Dzookeeper.sasl.clientconfig=Other"
    assert who() == []
    assert who(CLIENT_JVMFLAGS=f"-Xmx1g {logins}") == who(JAVA_TOOL_OPTIONS=logins) == ["ann"]
    assert who(CLIENT_JVMFLAGS=f"{logins} {other}x", JVMFLAGS=other) == ["bob"]
    assert who(JVMFLAGS=f"{logins} -Dzookeeper.sasl.client=false") == []
    (tmp_path / "java.env").write_text(f'CLIENT_JVMFLAGS="{logins}"\n')
    assert who("--config", tmp_path) == who(ZOOCFGDIR=tmp_path) == ["ann"]
    bob = jaas_section("Client", {"username": "bob", "password": "bob-hunter2"})
    (tmp_path / ".java.login.config").write_text(bob)
    assert who(HOME=tmp_path) == ["bob"]


def test_zkcli_takes_tls_from_flags_or_a_file(secured, logins, pki):
    tls = {
        "zookeeper.client.secure": "true",
        "zookeeper.clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty",
        "zookeeper.ssl.keyStore.location": pki.pkcs12(pki.client),
        "zookeeper.ssl.keyStore.password": PASSWORD,
    }
    trust = {"zookeeper.ssl.trustStore.location": pki.ca.certificate}
    lines = [*(f"{key}={value}" for key, value in (tls | trust).items())]
    file = pki.file(
        ".properties", "\n".join([*lines, "zookeeper.sasl.clientconfig=Other"]).encode()
    )
    ask = ["-server", f"{HOST}:{secured.config['secureClientPort']}", "whoami"]
    for known in trust, {"javax.net.ssl.trustStore": pki.ca.certificate}:
        done = script("zkCli.sh", *ask, CLIENT_JVMFLAGS=flags(tls | known))
        assert "x509: CN=client" in done.stdout and not done.stderr
    overridden = f"{logins} -Dzookeeper.client.secure=false"
    shown = script("zkCli.sh", "-client-configuration", file, *ask, JVMFLAGS=overridden).stdout
    assert "x509: CN=client" in shown and "sasl: bob" in shown
    # The system's authorities have not signed the server's certificate.
    assert "Cannot connect" in script("zkCli.sh", *ask, status=1, JVMFLAGS=flags(tls)).stderr


def test_zkcli_never_drops_a_login_or_tls_in_silence(secured, logins):
    for given, status, words in [
        (f"-D{JAAS_FLAG}=/absent.conf", 2, "/absent.conf"),
        (f"{logins} -Dzookeeper.sasl.clientconfig=Typo", 2, 'no section "Typo"'),
        ("-Dzookeeper.sasl.clientconfig=Client", 2, JAAS_FLAG),
        (f"{logins} -Dkey=hunter3", 1, "AuthFailed"),
        (f"-D{JAAS_FLAG}={secured.properties[JAAS_FLAG]}", 0, "has no section Client"),
        ("-Dzookeeper.client.secure=yes", 2, "client.secure"),
        ("-Dzookeeper.client.secure=true -Dzookeeper.ssl.ocsp=true", 2, "ssl.ocsp"),
        ("-Dzookeeper.ssl.keyStore.password=hunter2", 0, "zookeeper.client.secure=true"),
        ("-Dzookeeper.ssl.client.enable=true", 0, "zookeeper.ssl.client.enable"),
        ("@flags.txt", 2, "@flags.txt"),
        ("'-Dkey=hunter2'", 2, "quote"),
    ]:
        done = script(
            "zkCli.sh", "-server", secured.address, "ls", "/", status=status, JVMFLAGS=given
        )
        assert words in done.stderr
    absent = script("zkCli.sh", "-client-configuration", "/absent", "ls", "/", status=2)
    assert "/absent" in absent.stderr


def test_zkcli_names_the_kerberos_service_as_java_does(lab, pki, kdc):
    principal = f"zk/{socket.gethostbyaddr(HOST)[0]}"
    server = give_jaas(lab.server(), kdc.section("Server", principal))
    kdc.enrol(server)
    server.start()
    file = pki.file(".conf", kdc.section("Client", "ann").encode())
    login = flags({JAAS_FLAG: file, "java.security.krb5.conf": kdc.config})
    for given, status in [
        ({"zookeeper.sasl.client.username": "zk"}, 0),
        ({"zookeeper.server.principal": principal, "zookeeper.server.realm": REALM}, 0),
        ({}, 1),
    ]:
        env = {"CLIENT_JVMFLAGS": f"{login} {flags(given)}"}
        done = script("zkCli.sh", "-server", server.address, "whoami", status=status, **env)
        assert (f"sasl: ann@{REALM}" in done.stdout) == (status == 0)


def with_snapshots(server, count):
    with server.connect() as client:

        def has_enough():
            client.ok(ops.create("/n", flags=ops.SEQUENTIAL))
            return len(server.snapshots()) >= count

        wait_for(has_enough, "snapshots")


def cleanup(server, *arguments, status=0):
    return script("zkCleanup.sh", "--config", server.home, *arguments, status=status)


def test_zkcleanup_purges_a_running_or_a_stopped_server(lab):
    server = web.enable(lab, lab.server(config={"snapCount": 4})).start()
    with_snapshots(server, 7)
    assert web.fetch(server, "/commands/purge?keep=3", web.SUPER, "POST").status == 403
    server.config["snapCount"] = 100_000
    count = len(server.restart().connect().ok(ops.get_children("/")))
    for arguments in [], ["-n", 2], ["-n", "x"], [5], [lab.directory, "-n", 3]:
        cleanup(server, *arguments, status=1)
    for keep, arguments in (5, []), (3, [server.data_dir]):
        before = {*server.snapshots(), *server.txn_logs()}
        lines = cleanup(server, *arguments, "-n", keep).stdout.splitlines()
        gone = before - {*server.snapshots(), *server.txn_logs()}
        line = r"Removing file: \w{3} \d\d?, \d{4}, \d\d?:\d\d:\d\d [AP]M\t(.*)"
        assert {re.fullmatch(line, text)[1] for text in lines} == set(map(str, gone))
        assert len(server.snapshots()) == keep
        if server.running():
            server.stop()
    assert len(server.start().connect().ok(ops.get_children("/"))) == count


def test_zkcleanup_deletes_nothing_from_a_server_that_has_lost_data(lab):
    server = lab.server(config={"snapCount": 4}).start()
    with_snapshots(server, 5)
    server.config["snapCount"] = 100_000
    server.restart().connect().ok(ops.create("/last"))
    server.stop()
    server.txn_logs()[-1].unlink()
    before = stored(server)
    assert "lost data" in cleanup(server, "-n", 3, status=1).stderr
    assert stored(server) == before
    repair("overrule", server)
    cleanup(server, "-n", 3)


@pytest.fixture(scope="module", params=[Kind.RINGKEEPER, Kind.ZOOKEEPER], ids=str)
def written(module_lab, request):
    """A stopped server with every kind of txn in a log, and their results in a snapshot."""
    server = module_lab.server(request.param, properties=EXTENDED).start()
    churn(server, "/churn", 2)
    client = server.connect(timeout_ms=100_000)
    odd = [Acl(ALL, "world", "anyone"), Acl(1, "digest", "a,b}%:x")]
    client.all_ok(
        [
            ops.create2('/a,"b"}%', "two\nlinés\n".encode(), odd),
            ops.set_acl('/a,"b"}%', odd),
            ops.create("/null", None),
            ops.create("/own", b"marked", flags=1),
            ops.create_container("/container"),
            ops.create_ttl("/ttl", ttl_ms=1_000_000),
            ops.create("/gone,"),
            ops.delete("/gone,"),
        ]
    )
    client.call(ops.create("/null"))
    client.call(ops.multi(ops.check("/null"), ops.delete("/absent")))
    client.ok(ops.multi(ops.check("/null"), ops.set_data("/null", None)))
    server.stop()
    server.config["snapCount"] = 2
    first = len(server.snapshots())
    with_snapshots(server.start(), first + 2)
    server.stop()
    return server


def same_lines(ours, theirs):
    """The two languages replace the bytes of a multi that are not UTF-8 in different numbers."""
    assert re.sub("\ufffd+", "?", ours).split("\n") == re.sub("\ufffd+", "?", theirs).split("\n")


def test_the_log_toolkit_prints_what_zookeepers_does(written, tmp_path):
    [log] = (log for log in written.txn_logs() if b"marked" in log.read_bytes())
    same_lines(script("zkTxnLogToolkit.sh", "-dv", log).stdout, java(TXN_TOOLKIT, log))
    damaged = tmp_path / "copy"
    damaged.write_bytes(log.read_bytes().replace(b"marked", b"barked"))
    shown = script("zkTxnLogToolkit.sh", damaged).stdout
    assert "CRC ERROR - " in shown
    same_lines(shown, java(TXN_TOOLKIT, damaged))
    damaged.write_bytes(log.read_bytes())
    overwrite(damaged, log_records(log)[-1].stop - 9, bytes(9))
    assert "was partial" in script("zkTxnLogToolkit.sh", damaged, status=1).stderr


def test_the_snapshot_toolkit_prints_what_zookeepers_does(written):
    def blocks(text):
        *znodes, sessions, last = text.split("----\n")
        return sorted(znodes), sorted(sessions.splitlines()), last

    def sizes(entry):
        own, *children = entry if isinstance(entry, list) else [entry]
        return own["name"], own["asize"], own["dsize"], sorted(map(sizes, children))

    snapshot = written.snapshots()[-2]
    shown = script("zkSnapShotToolkit.sh", "-d", snapshot).stdout
    assert "/own\n" in shown and blocks(shown) == blocks(java(SNAPSHOT_TOOLKIT, "-d", snapshot))
    assert "  dataLength = 6\n" in script("zkSnapShotToolkit.sh", snapshot).stdout
    ours = json.loads(script("zkSnapShotToolkit.sh", "-json", snapshot).stdout)
    theirs = json.loads(java(SNAPSHOT_TOOLKIT, "-json", snapshot))
    assert ours[:2] == theirs[:2] and sizes(ours[3]) == sizes(theirs[3])


def test_the_toolkits_refuse_by_name(tmp_path):
    file = tmp_path / "log.1"
    file.write_text("neither a log nor a snapshot")
    for name, arguments, status, words in [
        ("zkTxnLogToolkit.sh", ["-ry", file], 1, "ringkeeper repair"),
        ("zkTxnLogToolkit.sh", [file, "--chop", "-z", "0x1"], 1, "--to-zxid"),
        ("zkTxnLogToolkit.sh", ["-x", file], 1, "-x"),
        ("zkTxnLogToolkit.sh", [file], 1, "Invalid magic number"),
        ("zkTxnLogToolkit.sh", ["/absent"], 1, "File doesn't exist"),
        ("zkSnapShotToolkit.sh", ["-d", "-json", file], 2, "Cannot specify both"),
        ("zkSnapShotToolkit.sh", [], 2, "USAGE"),
        ("zkSnapShotToolkit.sh", [file], 1, str(file)),
    ]:
        assert words in script(name, *arguments, status=status).stderr


def test_initialize_prepares_a_server_and_never_deletes_its_history(lab):
    def initialize(*arguments, status=0):
        named = f"--configfile={server.config_file}"
        return script("zkServer-initialize.sh", named, *arguments, status=status)

    server = lab.server(properties={"zookeeper.datadir.autocreate": "false"})
    assert "Unable to find config file" in initialize(status=1).stdout
    server.config_file.write_text(f"dataDir={server.data_dir}\ndataLogDir = {server.log_dir}\n")
    assert "--myid" in initialize("--myid=one", status=1).stderr
    assert initialize("--myid", 7).stdout == "Using myid of 7\n"
    assert (server.data_dir / "myid").read_text() == "7\n"
    assert (server.log_dir / "initialize").exists()
    server.start().connect().ok(ops.create("/old"))
    assert "already exists" in initialize(status=1).stdout
    assert "stop it first" in initialize("--force", status=1).stderr
    server.stop()
    log = server.txn_logs()[0]
    assert "No myid provided" in initialize("--force").stdout
    assert (server.log_dir / "version-2.before-initialize.1" / log.name).exists()
    assert not (server.log_dir / "initialize").exists()
    assert server.start().connect().ok(ops.get_children("/")) == ["zookeeper"]


def test_no_script_needs_a_temporary_file(tmp_path):
    """Bash before 5.1 puts each here-string in one."""
    for path in [*SCRIPTS.glob("zk*"), REPOSITORY / "packaging/container/entrypoint"]:
        assert "<<" not in path.read_text(), path
    (tmp_path / "java.env").write_text("SERVER_JVMFLAGS='-Da=*'\r\n")
    command = ["prlimit", "--fsize=0", SCRIPTS / "zkServer.sh", "--config", tmp_path, "print-cmd"]
    env = {"BASH_COMPAT": "50", "JVMFLAGS": "-Db=2", "RINGKEEPER": RINGKEEPER}
    assert "'-Da=*' '-Db=2'" in execute(*command, env=env).stdout
