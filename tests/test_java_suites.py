"""How scripts/java-suites reads a JVM's report. Nothing unfinished may count as a pass."""

from pathlib import Path

import pytest

from java_suites.results import Method, Outcome, read_results

PASSED, FAILED, SKIPPED = Outcome.PASSED, Outcome.FAILED, Outcome.SKIPPED
REPORTS = {
    "both pass": (["a PASSED", "b PASSED", "* PASSED"], True, [PASSED, PASSED]),
    "one case fails": (["a FAILED", "a PASSED", "b SKIPPED", "* PASSED"], True, [FAILED, SKIPPED]),
    "one never runs": (["a PASSED", "* PASSED"], True, [PASSED, FAILED]),
    "the class cannot be set up": (["* FAILED", "* PASSED"], True, [FAILED, FAILED]),
    "the class is disabled": (["* SKIPPED", "* PASSED"], True, [SKIPPED, SKIPPED]),
    "the JVM ends between two cases": (["a PASSED", "b PASSED"], False, [PASSED, FAILED]),
    "the JVM does not start": ([], False, [FAILED, FAILED]),
}


@pytest.mark.parametrize("name", REPORTS)
def test_a_method_gets_the_worst_outcome_of_its_cases(name):
    lines, finished, expected = REPORTS[name]
    text = "".join("\t".join([*line.split(), "1", "\n"]) for line in lines)
    results = read_results(text, [Method("C", "a"), Method("C", "b")], finished, Path("log"))
    assert [result.outcome for result in results.values()] == expected
