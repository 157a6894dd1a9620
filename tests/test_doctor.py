"""`ringkeeper doctor`, and what all commands have in common."""

import json
import os
import re
import shutil
import socket

import pytest

from harness import Kind, ops, web
from harness.commands import execute, report, run
from harness.files import flip_bit, log_records
from harness.ports import HOST
from harness.programs import RINGKEEPER, compile_c
from harness.trees import read_tree

pytestmark = pytest.mark.own_behaviour


def findings(zoo_cfg, *arguments, status=0):
    found = report("doctor", "--config", zoo_cfg, *arguments, status=status)["findings"]
    return "".join(f"{each['level']} {each['topic']}: {each['text']}\n" for each in found)


def write_config(directory, *lines):
    ports = ["clientPort=0", "admin.enableServer=false"]
    text = "\n".join([f"dataDir={directory}/data", *ports, *lines])
    (directory / "zoo.cfg").write_text(text)
    return directory / "zoo.cfg"


def test_before_a_migration_it_says_whether_zookeepers_files_will_work(lab):
    config = {"extendedTypesEnabled": "true", "commitProcessor.numWorkerThreads": 2}
    server = lab.server(Kind.ZOOKEEPER, config, {"jute.maxbuffer": 4 << 20}).start()
    client = server.connect()
    client.all_ok([ops.create("/large", bytes(2 << 20)), ops.create_ttl("/ttl", ttl_ms=600_000)])
    count = len(read_tree(client))
    before = {file: file.read_bytes() for file in server.home.rglob("version-2/*")}
    said = findings(server.config_file)
    assert f"ok data: {count} znodes load, up to zxid {client.last_zxid:#x}" in said
    assert 'advice config: ignoring "commitProcessor.numWorkerThreads"' in said
    assert re.search('advice data: "/large" .* -Djute.maxbuffer', said)
    assert re.search(r" flush: \d+ took .* at the median", said) and " O_DIRECT: " in said
    assert "advice devices: the log and the snapshots are on one device" in said
    assert "/large" not in findings(server.config_file, f"-Djute.maxbuffer={4 << 20}")
    assert {file: file.read_bytes() for file in server.home.rglob("version-2/*")} == before
    server.stop()

    text = server.config_file.read_text()
    server.config_file.write_text(text.replace("extendedTypesEnabled", "#"))
    assert "problem data: there are TTL znodes" in findings(server.config_file, status=3)
    server.config_file.write_text(text + "authProvider.1=com.example.Custom\n")
    assert "problem config: authProvider.1" in findings(server.config_file, status=3)
    server.config_file.write_text(text)
    log = server.txn_logs()[0]
    flip_bit(log, log_records(log)[0].stop - 3)
    assert re.search(f"problem data: .*{log.name}", findings(server.config_file, status=3))
    assert " data: " not in findings(server.config_file, "--skip-data")


def test_unwise_settings_are_advice_which_fails_only_when_strict(lab, tmp_path):
    members = [f"server.{n}={HOST}:{lab.ports.take()}:{lab.ports.take()}" for n in range(1, 5)]
    zoo_cfg = write_config(tmp_path, "initLimit=5", "syncLimit=2", "forceSync=no", *members)
    assert "myid" in findings(zoo_cfg, status=3)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/myid").write_text("1")
    said = findings(zoo_cfg)
    assert "advice voters: the ensemble has 4" in said and "advice autopurge" in said
    assert re.search("advice .*forceSync", said)
    assert "will work here" in run("doctor", "--config", zoo_cfg, "--strict", status=4).stdout
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["myid"]


def test_the_machine_is_read_from_proc_and_sys(tmp_path):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("this test needs two cores")
    sequencer, shard = cores[:2]
    layout = [f"ringkeeper.sequencerCore={sequencer}", f"ringkeeper.shardCores={shard}"]
    zoo_cfg = write_config(tmp_path, *layout)

    def examine(machine, status=0):
        for name, value in machine.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")
        return findings(zoo_cfg, "--root", tmp_path, status=status)

    governor = f"sys/devices/system/cpu/cpu{shard}/cpufreq/scaling_governor"
    node = "sys/devices/system/node/node{}/cpulist".format
    irq, swappiness = "proc/irq/40/smp_affinity_list", "proc/sys/vm/swappiness"
    untuned = {governor: "powersave", node(0): sequencer, node(1): shard, irq: sequencer}
    devices = {"sys/class/net/eth0/device/msi_irqs/40": "msix", "proc/swaps": "Filename\n/swap"}
    said = examine({**untuned, **devices, swappiness: 60})
    topics = ["governor", "NUMA", "interrupts", "swap"]
    assert [topic for topic in topics if f"advice {topic}" in said] == topics
    tuned = {governor: "performance", node(0): f"{sequencer},{shard}", node(1): "", irq: shard}
    said = examine({**tuned, swappiness: 1})
    assert [topic for topic in topics if f"ok {topic}" in said] == topics


def test_a_fallback_to_epoll_is_advice_and_a_failure_to_start_is_a_problem(tmp_path):
    doctor = (RINGKEEPER, "doctor", "--config", write_config(tmp_path), "--json")
    for wrapper, level, remedy in [
        ([compile_c("forbid_io_uring", tmp_path)], "advice", "seccomp"),
        (["prlimit", "--memlock=65536"], "advice", "LimitMEMLOCK"),
        (["prlimit", "--nofile=40"], "problem", "LimitNOFILE"),
    ]:
        status = 3 if level == "problem" else 0
        found = json.loads(execute(*wrapper, *doctor, status=status).stdout)["findings"]
        assert [each["level"] for each in found if remedy in each["text"]][:1] == [level]


def assert_agrees_with_serve(server, cause):
    """The start fails, and the doctor has a problem that names the cause."""
    assert server.launch().wait_for_exit() != 0
    doctor = (*server.wrapper, RINGKEEPER, "doctor", "--config", server.config_file, "--json")
    found = json.loads(execute(*doctor, status=3).stdout)["findings"]
    assert any(each["level"] == "problem" and cause in each["text"] for each in found), found


@pytest.mark.parametrize("key", ["ringkeeper.logFile", "ringkeeper.auditFile"])
def test_a_log_file_that_stops_the_start_is_a_problem(lab, key):
    server = lab.server(config={"audit.enable": "true"})
    (server.home / "dangling").symlink_to("absent/log")
    for name in "absent/log", "data", "zoo.cfg/log", "dangling":
        server.config[key] = server.home / name
        assert_agrees_with_serve(server, key)
        assert server.last_log().split("ringkeeper: ")[1].strip() in findings(
            server.config_file, status=3
        )
    server.config_file.write_text(server.config_file.read_text().replace("dangling", "new.log"))
    assert "problem" not in findings(server.config_file)
    assert not (server.home / "new.log").exists()


def test_two_settings_on_one_port_are_a_problem(lab):
    alone = web.enable(lab, lab.server())
    alone.config["admin.serverPort"] = alone.port
    assert_agrees_with_serve(alone, "clientPort and admin.serverPort are both")
    ensemble = lab.ensemble(config={"electionPortBindRetry": 1})
    member = web.enable(lab, ensemble.members[0])
    member.config["admin.serverPort"] = ensemble.election_ports[0]
    assert_agrees_with_serve(member, "admin.serverPort and the election port")
    member.config["admin.serverPort"] = member.port
    member.launch().wait_for_log("Going on without it")
    assert re.search("advice addresses: .* go on without", findings(member.config_file))


def test_a_port_is_a_problem_if_another_program_has_it(lab):
    config = {"ringkeeper.linearizableClientPort": lab.ports.take()}
    server = web.enable(lab, lab.server(config=config)).start()
    assert " addresses: " not in findings(server.config_file)
    assert_agrees_with_serve(lab.server(config={"clientPort": server.port}), "stop the program")
    assert_agrees_with_serve(lab.server(config={"dataLogDir": server.log_dir}), "in use by another")
    server.stop()
    with socket.create_server((HOST, web.port(server))):
        assert_agrees_with_serve(server, "change admin.serverPort")


def test_logs_that_are_closed_to_the_user_or_gone_are_a_problem(lab, namespaces):
    server = lab.server().start()
    server.connect().ok(ops.create("/a"))
    server.stop()
    server.txn_logs()[-1].chmod(0o444)
    # In a user namespace without a mapping, even root is held to the file's mode.
    server.wrapper = ["unshare", "-U"]
    assert_agrees_with_serve(server, "cannot write to")
    shutil.rmtree(server.log_dir / "version-2")
    assert_agrees_with_serve(server, "has lost data")
    assert "unknown skipped" in findings(server.config_file, "--skip-data")


def test_every_command_has_help_with_an_example():
    listed = run("--help").stdout.split("Commands:")[1].split("\n\n")[0]
    commands = [[name] for name in re.findall(r"^  ([\w-]+)", listed, re.M) if name != "help"]
    assert ["doctor"] in commands
    commands += [["inspect", view] for view in ("log", "tree", "largest", "verify")]
    for command in [*commands, ["repair", "refill"], ["repair", "overrule"]]:
        examples = run(*command, "--help").stdout.partition("Example")[2]
        assert f"ringkeeper {' '.join(command)}" in examples
        assert len(command) > 1 or "Exit status" in examples
        run(*command, "--no-such-option", status=2)
