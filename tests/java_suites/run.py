"""Runs the chosen tests on one kind of server, and judges each."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from harness.programs import Kind

from .exceptions import Exceptions, matches
from .jvm import Jvm
from .results import Method, Outcome, Result
from .servers import write_command


class Verdict(Enum):
    PASSED = "Passed"
    PASSED_ALONE = "Passed on a rerun"
    FAILED = "Failed"
    DIFFERENT = "Known difference"
    NO_SERVER = "Passed with no server"
    SKIPPED = "Skipped by the suite"
    LEFT_OUT = "Left out"


@dataclass(frozen=True)
class Selection:
    jvm: Jvm
    methods: Sequence[Method]
    exceptions: Exceptions


@dataclass(frozen=True)
class Job:
    """Tests of one class, which share a JVM."""

    selection: Selection
    methods: Sequence[Method]


class Run:
    def __init__(self, kind: Kind, home: Path, logs: Path) -> None:
        self.kind = kind
        self.counts: dict[str, Counter[Verdict]] = {}
        """For each suite."""
        self._logs = logs
        home.mkdir()
        logs.mkdir(parents=True, exist_ok=True)
        self._command = write_command(kind, home)

    def all(self, selections: Sequence[Selection], jobs_at_once: int, reruns: int) -> None:
        jobs = [job for selection in selections for job in self._jobs(selection)]
        jobs.sort(key=lambda job: len(job.methods), reverse=True)
        failed: list[Job] = []
        pool = ThreadPoolExecutor(jobs_at_once)
        try:
            futures = {pool.submit(self._run, job, ""): job for job in jobs}
            for done, future in enumerate(as_completed(futures), 1):
                job = futures[future]
                name = job.methods[0].short_class_name
                print(f"{self.kind} {done}/{len(jobs)}: {name}, {len(job.methods)} tests")
                for method, result in future.result().items():
                    verdict = self._judge(job.selection, method, result)
                    if verdict is Verdict.FAILED:
                        _print_failure(method, result)
                        failed.append(Job(job.selection, [method]))
                    else:
                        self._count(job.selection, method, verdict)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        for job in failed:
            self._count(job.selection, job.methods[0], self._rerun(job, reruns))

    def _jobs(self, selection: Selection) -> list[Job]:
        self.counts[selection.jvm.suite.name] = Counter()
        classes: dict[str, list[Method]] = {}
        for method in selection.methods:
            if matches(method, selection.exceptions.left_out):
                self._count(selection, method, Verdict.LEFT_OUT)
            else:
                classes.setdefault(method.class_name, []).append(method)
        return [Job(selection, methods) for methods in classes.values()]

    def _run(self, job: Job, log_suffix: str) -> dict[Method, Result]:
        log = self._logs / f"{job.methods[0].class_name}{log_suffix}.log"
        log.write_text("")
        return job.selection.jvm.run(job.methods, self._command, log)

    def _rerun(self, job: Job, reruns: int) -> Verdict:
        [method] = job.methods
        for attempt in range(1, reruns + 1):
            print(f"{self.kind}: rerun {attempt} of {method}, alone")
            result = self._run(job, f".{method.name}.{attempt}")[method]
            if result.outcome is Outcome.PASSED:
                return Verdict.PASSED_ALONE if result.servers else Verdict.NO_SERVER
            _print_failure(method, result)
        return Verdict.FAILED

    def _judge(self, selection: Selection, method: Method, result: Result) -> Verdict:
        if result.outcome is Outcome.SKIPPED:
            return Verdict.SKIPPED
        if result.outcome is Outcome.PASSED:
            return Verdict.PASSED if result.servers else Verdict.NO_SERVER
        if self.kind is Kind.RINGKEEPER and matches(method, selection.exceptions.different):
            return Verdict.DIFFERENT
        return Verdict.FAILED

    def _count(self, selection: Selection, method: Method, verdict: Verdict) -> None:
        self.counts[selection.jvm.suite.name][verdict] += 1
        if verdict in (Verdict.PASSED_ALONE, Verdict.FAILED, Verdict.DIFFERENT):
            print(f"{self.kind}: {verdict.value}: {method}")


def _print_failure(method: Method, result: Result) -> None:
    print(f"    {method}: {result.cause[:300]}\n        {result.log}")
