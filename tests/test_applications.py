"""Real applications survive the leader's death. `scripts/applications` runs them all."""

import pytest

from applications import kafka
from applications.deployment import Deployment
from applications.load import Load
from harness import PRODUCT


@pytest.mark.timeout(600)
def test_kafka_keeps_its_sessions_and_records_and_fails_over(lab):
    with Deployment(lab, PRODUCT, on_leader=True) as deployment:
        kafka.run(deployment)


@pytest.mark.parametrize(("found", "message"), [([0, 2], "lost"), ([0, 1, 1, 2], "twice")])
def test_a_lost_or_repeated_record_is_noticed(found, message):
    load = Load("records", bool)
    load.acknowledged = [0, 1, 2]
    load.assert_all_kept([2, 1, 0, 3])
    with pytest.raises(AssertionError, match=message):
        load.assert_all_kept(found)
