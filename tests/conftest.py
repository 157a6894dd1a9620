import os
import subprocess
from pathlib import Path

import pytest

from harness import PRODUCT, Kind, Lab, ops
from harness.kerberos import Kdc
from harness.namespaces import Holder
from harness.pki import Pki
from harness.programs import compile_c
from harness.server import entering


def pytest_generate_tests(metafunc):
    if PRODUCT is Kind.RINGKEEPER and metafunc.definition.get_closest_marker("both_drivers"):
        metafunc.parametrize("driver_config", ["io_uring", "epoll"], indirect=True, scope="module")


@pytest.fixture(scope="module")
def driver_config(request):
    """IO_DRIVER=epoll puts the tests that have no `both_drivers` mark on epoll too."""
    return {"ringkeeper.ioDriver": getattr(request, "param", os.environ.get("IO_DRIVER"))}


@pytest.fixture
def lab(tmp_path, driver_config):
    with Lab(tmp_path, driver_config) as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory, driver_config):
    with Lab(tmp_path_factory.mktemp("module"), driver_config) as lab:
        yield lab


@pytest.fixture(scope="module")
def server(module_lab):
    """A server with the usual settings, shared by the tests of one file."""
    return module_lab.server().start()


@pytest.fixture
def root(server, request):
    """An empty znode on the shared server, for this test alone."""
    with server.connect() as client:
        return client.ok(ops.create(f"/{request.function.__name__}-", flags=ops.SEQUENTIAL))


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="module")
def kdc(module_lab):
    with Kdc(module_lab) as kdc:
        yield kdc


@pytest.fixture(scope="session")
def namespaces():
    """For tests that make their own mounts or network, or shed root's privileges."""
    if subprocess.run(["unshare", "-Urmn", "true"]).returncode:
        pytest.skip("user namespaces are not allowed here")


@pytest.fixture(scope="module")
def prepare_fault(tmp_path_factory):
    """Prepares a fault of faults.c for a server's next run, and gives the file that sets it off."""
    library = compile_c("faults", tmp_path_factory.mktemp("faults"), "-shared", "-fPIC")

    def prepare_fault(server, fault, thread="disk-ordered", step=1):
        switch = server.home / "fault"
        server.wrapper = [
            "env",
            f"LD_PRELOAD={library}",
            f"FAULT={fault}",
            f"FAULT_THREAD={thread}",
            f"FAULT_STEP={step}",
            f"FAULT_SWITCH={switch}",
        ]
        return switch

    return prepare_fault


@pytest.fixture
def small_disk(lab, namespaces):
    """Puts a directory of a server on 8 MiB of tmpfs, and gives a file to delete for more room."""
    holders = []

    def mount(server, directory):
        script = 'mount -t tmpfs -o size=40m tmpfs "$0" && fallocate -l 32M "$0/ballast"'
        unshare = ["unshare", "-Urm", "sh", "-c", f'{script} && exec "$@"', str(directory)]
        holder = Holder(unshare, lab.directory)
        holders.append(holder)
        server.wrapper = entering(holder.pid, "--mount")
        return Path(f"/proc/{holder.pid}/root{directory}/ballast")

    yield mount
    for holder in holders:
        holder.close()


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="fail a test that would be skipped, such as one whose tool is missing",
    )


def refuse_skip(report, config):
    if report.skipped and config.getoption("--no-skips"):
        *_, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"--no-skips: {reason.removeprefix('Skipped: ')}"


def pytest_runtest_setup(item):
    if PRODUCT is not Kind.RINGKEEPER and item.get_closest_marker("own_behaviour"):
        pytest.skip("PRODUCT is not ringkeeper")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    refuse_skip(report, collector.config)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if not hasattr(report, "wasxfail"):
        refuse_skip(report, item.config)
    if report.failed:
        for server in Lab.all_servers():
            report.sections.append((f"log of {server}", server.log()[-6000:]))
    return report
