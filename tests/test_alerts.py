"""The alerts of conf/ that depend on hours or days of history."""

import json

import pytest

from harness.programs import REPOSITORY
from harness.prometheus import promtool

pytestmark = pytest.mark.own_behaviour

DAY = 86_400
EXPIRY = 'ringkeeper_certificate_expiry_timestamp_seconds{port="client",subject="CN=a"}'
AGE = "ringkeeper_backup_age_seconds"

# Series in promtool's notation with a value every 5 minutes, and the alerts that fire, by time.
STORIES = {
    "a server that stays down": (
        {"up": "1x5 0x900 1x5", "ringkeeper_info": "1x5 _x901 1x5"},
        {"20m": [], "1h": ["Down"], "3d": ["Down"], "4550m": []},
    ),
    "another program that is down": ({"up": "1x5 0x20"}, {"1h": []}),
    "a certificate that is renewed late": (
        {EXPIRY: f"{30 * DAY + 3600}x40 {2 * DAY}x10 {90 * DAY}x10"},
        {
            "30m": [],
            "3h": ["CertificateExpiring"],
            "4h": ["CertificateExpiring", "CertificateRunningOut"],
            "290m": [],
        },
    ),
    "a backup that falls behind": (
        {"up": "1x30", AGE: "1x10 300+300x10 1x5"},
        {"45m": [], "90m": ["BackupStale"], "2h": []},
    ),
    "a backup that has moved to another member": (
        {AGE + '{id="1"}': "1+300x20", AGE + '{id="2"}': "1x20"},
        {"1h": []},
    ),
    "one refused connection": (
        {"connection_rejected": "0x3 1x10"},
        {f"{minutes}m": [] for minutes in range(15, 45, 5)},
    ),
    "a quick leak of watches": (
        {"watch_count": "20000x20 20000+5000x20"},
        {"100m": [], "150m": ["WatchesGrowing"]},
    ),
    "watches that move to another member": (
        {'watch_count{id="1"}': "20000x20 0x20", 'watch_count{id="2"}': "20000x20 40000x20"},
        {"150m": []},
    ),
    "a slow leak of znodes": (
        {"znode_count": "20000+50x320"},
        {"2h": [], "25h": ["ZnodesGrowing"]},
    ),
    "a small tree that doubles": ({"znode_count": "100+50x30"}, {"90m": []}),
}


@pytest.mark.parametrize("story", STORIES)
def test_an_alert_fires_for_as_long_as_its_fault_lasts(story, tmp_path):
    series, firing = STORIES[story]

    def labelled(name):
        name, _, labels = name.partition("{")
        return f'{name}{{job="zk",instance="one",{labels or "}"}'

    checks = [
        {
            "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": time,
            "exp_samples": [
                {"labels": f'{{alertname="Ringkeeper{n}"}}', "value": 1} for n in names
            ],
        }
        for time, names in firing.items()
    ]
    inputs = [{"series": labelled(name), "values": values} for name, values in series.items()]
    suite = {
        "rule_files": [str(REPOSITORY / "conf/prometheus-alerts.yml")],
        "evaluation_interval": "5m",
        "tests": [{"interval": "5m", "input_series": inputs, "promql_expr_test": checks}],
    }
    (tmp_path / "story.yml").write_text(json.dumps(suite))
    result = promtool("test", "rules", tmp_path / "story.yml")
    assert result.returncode == 0, result.stdout + result.stderr
