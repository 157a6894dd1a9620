"""Java libraries from Maven Central, fetched into the cache on first use."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .programs import CACHE

COPY_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def jars(name: str, artifacts: Sequence[str], without: Sequence[str] = ()) -> list[Path]:
    """The artifacts and all that they need to run.

    An artifact is `group:name:version`, or that and `:classifier`. `without` has the `group:name`
    of dependencies to leave out, where either part may be `*`.
    """
    pom = _pom(artifacts, without)
    home = CACHE / "maven" / f"{name}-{hashlib.sha256(pom.encode()).hexdigest()[:8]}"
    if not (home / "lib").is_dir():
        home.mkdir(parents=True, exist_ok=True)
        # Two runs of Maven must not write to its local repository at once.
        with (home.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (home / "lib").is_dir():
                _fetch(home, pom)
    return sorted((home / "lib").glob("*.jar"))


def _fetch(home: Path, pom: str) -> None:
    print(f"Fetching jars into {home}", file=sys.stderr)
    (home / "pom.xml").write_text(pom)
    partial = home / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    options = ["--batch-mode", "--quiet", "--update-snapshots", "--strict-checksums"]
    settings = [f"-DoutputDirectory={partial}", "-DincludeScope=runtime", "-Dmdep.prependGroupId"]
    subprocess.run(["mvn", *options, *settings, COPY_GOAL], cwd=home, stdout=sys.stderr, check=True)
    partial.rename(home / "lib")


def _pom(artifacts: Sequence[str], without: Sequence[str]) -> str:
    exclusions = "".join(f"<exclusion>{_elements(name)}</exclusion>" for name in without)
    dependencies = "".join(
        f"<dependency>{_elements(artifact)}<exclusions>{exclusions}</exclusions></dependency>\n"
        for artifact in artifacts
    )
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{_elements('ringkeeper:jars:1')}\n"
        f"<dependencies>\n{dependencies}</dependencies></project>\n"
    )


def _elements(coordinates: str) -> str:
    tags = ("groupId", "artifactId", "version", "classifier")
    parts = zip(tags, coordinates.split(":"), strict=False)
    return "".join(f"<{tag}>{part}</{tag}>" for tag, part in parts)
