"""cargo-deny, with the rules in deny.toml, refuses what it should."""

import json

import pytest

from harness.commands import execute
from harness.programs import CACHE, REPOSITORY

pytestmark = pytest.mark.own_behaviour

CARGO_DENY = CACHE / "cargo-deny/bin/cargo-deny"


def write_package(directory, name, licence="MIT", version="9.0.0", dependencies=""):
    (directory / "src").mkdir(parents=True)
    (directory / "src/lib.rs").touch()
    package = f'name = "{name}"\nversion = "{version}"\nlicense = "{licence}"\nedition = "2024"'
    (directory / "Cargo.toml").write_text(f"[package]\n{package}\n[dependencies]\n{dependencies}")


def errors(directory, dependencies, name="ringkeeper"):
    """The codes of the errors found in a package with these dependencies."""
    assert CARGO_DENY.exists(), "run scripts/setup cargo-deny"
    write_package(directory / "top", name, dependencies=dependencies)
    done = execute(
        *(CARGO_DENY, "--format=json", "--manifest-path", directory / "top/Cargo.toml"),
        *("check", "--config", REPOSITORY / "deny.toml", "licenses", "sources", "bans"),
        status=None,
        env={"CARGO_HOME": directory / "cargo"},
    )
    found = [json.loads(line)["fields"] for line in done.stderr.splitlines()]
    codes = {fields["code"] for fields in found if fields.get("severity") == "error"}
    assert bool(done.returncode) == bool(codes), done.stderr
    return codes


@pytest.mark.parametrize(
    ("user", "crate", "licence", "expected"),
    [
        ("ringkeeper", "other", "GPL-3.0-only OR MIT", set()),
        ("ringkeeper", "other", "GPL-3.0-only AND MIT", {"rejected"}),
        ("ringkeeper", "other", "MPL-2.0", {"rejected"}),
        ("ringkeeper", "cmake", "MIT", {"banned"}),
        ("ringkeeper", "glommio", "MIT", set()),
        ("ringkeeper-zab", "glommio", "MIT", {"banned"}),
    ],
)
def test_a_crate_is_judged_by_licence_name_and_user(tmp_path, user, crate, licence, expected):
    write_package(tmp_path / crate, crate, licence)
    assert errors(tmp_path, f'{crate}.path = "../{crate}"', user) == expected


def test_two_generations_of_a_crate_are_refused(tmp_path):
    write_package(tmp_path / "old", "other", version="1.0.0")
    write_package(tmp_path / "new", "other", version="2.0.0")
    both = 'other.path = "../new"\nold = { package = "other", path = "../old" }'
    assert errors(tmp_path, both) == {"duplicate"}


def test_a_crate_from_git_is_refused(tmp_path):
    fork = tmp_path / "fork"
    write_package(fork, "other")
    git = ["git", "-C", fork, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Start"]):
        execute(*git, *command)
    assert errors(tmp_path, f'other.git = "{fork.as_uri()}"') == {"source-not-allowed"}
