"""Prometheus metrics, and the dashboard and alert rules of conf/ on a real scrape."""

import json
import math
import re

import pytest

from harness import ops, wait_for, web
from harness.ports import HOST
from harness.programs import REPOSITORY
from harness.prometheus import PROVIDER, case, evaluate, promtool, scrape

pytestmark = pytest.mark.own_behaviour

RULES = REPOSITORY / "conf/prometheus-alerts.yml"
DASHBOARD = REPOSITORY / "conf/grafana-dashboard.json"
ODD_NAME = 'a "b" \\c{d}'

# Changes to a healthy leader's scrape: a first value, and its gain in a minute.
FAULTS = [
    ("Down", "up", 0, 0),
    ("WithoutQuorum", 'ringkeeper_role{role="none"}', 1, 0),
    ("WithoutQuorum", 'ringkeeper_role{role="read-only"}', 1, 0),
    ("InTrouble", "ringkeeper_trouble", 1, 0),
    ("VoterMissing", "synced_followers", 1, 0),
    ("FrequentElections", "looking_count", 1, 1),
    ("FollowerLagging", 'ringkeeper_follower_lag_seconds{member="1",role="follower"}', 2, 0),
    ("FollowerLagging", 'ringkeeper_follower_lag_txns{member="1",role="follower"}', 2e5, 0),
    ("Refilling", "ringkeeper_refilling", 1, 0),
    ("DigestMismatch", "digest_mismatches_count", 1, 0),
    ("SlowFlush", "ringkeeper_slow_flushes_total", 0, 1),
    ("SlowFlush", "ringkeeper_stalled_flush_seconds", 3, 0),
    ("SlowWrites", 'updatelatency{quantile="0.99"}', 300, 0),
    ("DiskNearlyFull", 'ringkeeper_disk_free_bytes{directory="dataLogDir"}', 1e8, 0),
    ("SnapshotsAbandoned", "ringkeeper_snapshots_abandoned_total", 0, 1),
    ("FewDescriptorsLeft", "max_file_descriptor_count", 10, 0),
    ("AuditEventsLost", "ringkeeper_audit_events_lost_total", 0, 1),
    ("ConnectionsRefused", "connection_rejected", 0, 1),
]
# test_alerts.py has those that need more than a server's scrape, or more time.
OTHER_ALERTS = {"CertificateExpiring", "CertificateRunningOut", "BackupStale"}
OTHER_ALERTS |= {"WatchesGrowing", "ZnodesGrowing"}


@pytest.fixture(scope="module")
def ensemble(module_lab, pki):
    config = {"syncLimit": 500, "fsync.warningthresholdms": 60_000}
    ensemble = module_lab.ensemble(config=config)
    for member in ensemble.members:
        web.enable(module_lab, member).config |= {
            "client.portUnification": "true",
            **pki.settings(),
        }
    leader = ensemble.start_quorum()
    ensemble.start()
    wait_for(lambda: leader.mntr()["zk_synced_followers"] == "2", "both followers")
    leader.connect().all_ok([ops.create("/app"), ops.create(f"/{ODD_NAME}")])
    return ensemble


@pytest.fixture(scope="module")
def growth(ensemble):
    """The leader's series before 20 writes and 30 reads, and what each gained."""
    leader = ensemble.leader()
    client = leader.connect()
    before = scrape(leader)
    for request in [ops.set_data("/app", b"123456")] * 20 + [ops.get_data("/app")] * 30:
        client.ok(request)
    after = scrape(leader)
    first = {name: 0 if math.isnan(number) else number for name, number in before.items()}
    return {
        name: (first.get(name, 0), number - first.get(name, 0))
        for name, number in after.items()
        if not math.isnan(number)
    }


def test_promtool_faults_only_zookeepers_own_names(ensemble):
    text = web.fetch(ensemble.leader(), "/metrics").body.decode()
    assert r'{key="a \"b\" \\c{d}"}' in text
    result = promtool("check", "metrics", text=text)
    lint = 3
    assert result.returncode == lint, result.stderr
    assert not re.search("^(ringkeeper|process)_", result.stderr, re.M), result.stderr


def test_the_figures_count_what_was_done(growth):
    gains = {name: gain for name, (_, gain) in growth.items()}
    expected = {
        "updatelatency_count": 20,
        "readlatency_count": 30,
        "proposal_count": 20,
        "commit_count": 20,
        "ringkeeper_log_batch_txns_sum": 20,
        'write_per_namespace_sum{key="app"}': 20 * len("/app123456"),
        'read_per_namespace_count{key="app"}': 30,
    }
    assert {name: gains[name] for name in expected} == expected
    assert sum(gains[f'ringkeeper_shard_requests_total{{shard="{n}"}}'] for n in range(3)) == 50
    for stage in ("queue", "prep", "log", "quorum", "apply", "reply"):
        name = f'ringkeeper_write_stage_seconds_%s{{stage="{stage}"%s}}'
        assert gains[name % ("count", "")] == gains[name % ("bucket", ',le="+Inf"')] > 0, stage
        assert gains[name % ("sum", "")] > 0, stage


def test_every_panel_of_the_dashboard_has_data(growth, tmp_path):
    def filled_in(query):
        return re.sub(r"\$(job|instance)", ".+", query).replace("$__rate_interval", "5m")

    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [filled_in(target["expr"]) for panel in panels for target in panel["targets"]]
    rising = {name: (first, abs(gain)) for name, (first, gain) in growth.items()}
    has_a_number = {f"group(({query}) >= 0)": ["{}"] for query in queries}
    evaluate(tmp_path, RULES, [case(rising, has_a_number)])


def test_each_alert_fires_on_its_fault_and_none_on_a_healthy_leader(growth, tmp_path):
    assert promtool("check", "rules", RULES).returncode == 0
    rules = RULES.read_text()
    assert {fault[0] for fault in FAULTS} | OTHER_ALERTS == set(
        re.findall(r"alert: Ringkeeper(\w+)", rules)
    )
    healthy = {name: (first, 0) for name, (first, _) in growth.items()}
    healthy = {name: values for name, values in healthy.items() if name.split("{")[0] in rules}
    # These depend on the machine.
    for name in healthy:
        if name.startswith("ringkeeper_disk_"):
            healthy[name] = (1e11, 0)
        elif name.startswith(("updatelatency", "ringkeeper_follower_lag")):
            healthy[name] = (1, 0)
    healthy["up"] = (1, 0)
    firing = 'group by (alertname) (ALERTS{alertstate="firing"})'
    cases = [case(healthy, {firing: []})]
    for alert, name, *values in FAULTS:
        assert name in healthy
        expected = [f'{{alertname="Ringkeeper{alert}"}}']
        cases.append(case(healthy | {name: values}, {firing: expected}))
    evaluate(tmp_path, RULES, cases)


def test_a_paused_followers_lag_is_the_writes_that_it_missed(ensemble):
    leader, follower = ensemble.leader(), ensemble.members[0]
    client = leader.connect()

    def lag(unit):
        return scrape(leader)[f'ringkeeper_follower_lag_{unit}{{member="1",role="follower"}}']

    wait_for(lambda: lag("txns") == 0, "no lag")
    follower.pause()
    client.all_ok([ops.set_data("/app", b"")] * 25)
    assert lag("txns") == 25
    wait_for(lambda: lag("seconds") > 0, "an overdue ACK")
    follower.resume()
    wait_for(lambda: lag("txns") == lag("seconds") == 0, "the follower to catch up")


def test_zookeepers_provider_gets_its_own_port_its_names_and_its_form_of_mntr(lab):
    server = lab.server().start()
    usual = {key.removeprefix("zk_") for key in server.mntr()} - {"version", "server_state"}
    port = lab.ports.take()
    provider = {"className": PROVIDER, "httpHost": HOST, "httpPort": port}
    server.config |= {f"metricsProvider.{key}": value for key, value in provider.items()}
    server.restart().connect().ok(ops.get_data("/"))
    series = scrape(port)
    summaries = {key[4:] for key in usual if key.startswith("cnt_")}
    plain = {key for key in usual if key.split("_", 1)[-1] not in summaries}
    assert plain | {f"{name}_{part}" for name in summaries for part in ("count", "sum")} <= {
        *series
    }
    assert series["znode_count"] == 5
    mntr = server.mntr()
    assert (mntr["zk_znode_count"], mntr["zk_readlatency_count"]) == ("5.0", "1.0")
    assert 'zk_readlatency{quantile="0.9"}' in mntr
    assert [web.fetch(port, path).status for path in ("/", "/commands/srvr")] == [404, 404]


def test_a_follower_counts_the_proposals_that_it_gets(ensemble):
    leader, follower = ensemble.leader(), ensemble.followers()[0]
    clients = leader.connect(), follower.connect()

    def received(member):
        return int(member.mntr()["zk_learner_proposal_received_count"])

    follower.word("srst")
    clients[0].all_ok([ops.set_data("/app", b"")] * 7)
    clients[1].ok(ops.sync("/"))
    assert (received(follower), received(leader)) == (7, 0)


def test_handshakes_that_make_way_for_others_are_counted_apart_from_failed_ones(lab, pki):
    server = lab.server(config={"client.portUnification": "true", **pki.settings()})
    server.wrapper = ["prlimit", "--nofile=256"]
    web.enable(lab, server).start().dial().write(b"\x16 is no handshake")
    wait_for(lambda: scrape(server)["unsuccessful_handshake"] == 1, "the failed handshake")
    assert server.mntr()["zk_tls_handshake_exceeded"] == "0"
    for _ in range(300):
        server.dial().write(b"\x16")
    wait_for(lambda: scrape(server)["tls_handshake_exceeded"] > 0, "handshakes to be dropped")
