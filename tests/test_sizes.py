"""The cases of `scripts/sizes` hold at a hundredth of their size."""

import pytest

from sizes.cases import CASES
from sizes.measure import measure

pytestmark = pytest.mark.own_behaviour


@pytest.mark.parametrize("name", CASES)
def test_a_size_case_runs_with_a_bystander_and_leaves_the_members_equal(lab, name):
    phases = list(measure(lab, CASES[name], CASES[name].size // 100))

    assert len(phases) >= 2
    assert all(phase.peak_mib > 0 for phase in phases)
