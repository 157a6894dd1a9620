"""Where the programs under test are, and their command lines."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
RINGKEEPER = Path(os.environ.get("RINGKEEPER", REPOSITORY / "target/release/ringkeeper")).resolve()

SOURCES = REPOSITORY / "tests/programs"
_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
CACHE = Path(os.environ.get("RINGKEEPER_CACHE", _USER_CACHE / "ringkeeper"))
LAST_RELEASE = Path(os.environ.get("LAST_RELEASE", CACHE / "last-release/ringkeeper")).resolve()
ZOOKEEPER_HOME = Path(os.environ.get("ZOOKEEPER_HOME", CACHE / "zookeeper"))
LOGGING_JARS = [Path(f"/usr/share/java/slf4j-{part}.jar") for part in ("api", "simple")]

# Tests are short, so start-up counts for more than peak speed.
JAVA = [
    "java",
    "-Xmx256m",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Dfile.encoding=UTF-8",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
]


class Kind(Enum):
    RINGKEEPER = "ringkeeper"
    ZOOKEEPER = "zookeeper"
    ZOOKEEPER_38 = "zookeeper-3.8"
    ZOOKEEPER_3_7_2 = "zookeeper-3.7.2"
    ZOOKEEPER_3_6_4 = "zookeeper-3.6.4"
    ZOOKEEPER_3_5_10 = "zookeeper-3.5.10"
    ZOOKEEPER_3_4_14 = "zookeeper-3.4.14"
    ZOOKEEPER_3_4_6 = "zookeeper-3.4.6"
    ZOOKEEPER_3_4_5 = "zookeeper-3.4.5"

    def __str__(self) -> str:
        return self.value

    @property
    def version(self) -> tuple[int, ...]:
        """Of ZooKeeper, or of the one that ringkeeper follows."""
        _, _, numbers = self.value.partition("-")
        return tuple(map(int, (numbers or "3.9.5").split(".")))


# `PRODUCT=zookeeper` puts ZooKeeper in ringkeeper's place, to test the tests.
PRODUCT = Kind(os.environ.get("PRODUCT", "ringkeeper"))


def classpath(kind: Kind = Kind.ZOOKEEPER, root: str = "") -> str:
    """The jars of a ZooKeeper release, logging to standard error, or their copies under `root`."""
    debian = Path("/usr/share/java")
    jetty = ("http", "io", "security", "server", "servlet", "util", "util-ajax")
    admin = [debian / "servlet-api.jar", *(debian / f"jetty9-{part}.jar" for part in jetty)]
    # Debian's ZooKeeper needs this for TLS, and does not name it.
    for_tls = [debian / "netty-codec.jar"] if kind is Kind.ZOOKEEPER_38 else []
    release = debian / "zookeeper.jar" if kind is Kind.ZOOKEEPER_38 else ZOOKEEPER_HOME / "lib/*"
    return os.pathsep.join(f"{root}{jar}" for jar in [*LOGGING_JARS, release, *for_tls, *admin])


def serve_command(
    kind: Kind,
    config: Path,
    properties: Mapping[str, object],
    java: Sequence[str] = JAVA,
    root: str = "",
    binary: Path = RINGKEEPER,
    jars: Sequence[Path] = (),
) -> list[str]:
    flags = [f"-D{key}={value}" for key, value in properties.items()]
    if kind is Kind.RINGKEEPER:
        return [f"{root}{binary}", "serve", "--config", str(config), *flags]
    main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
    quick = "-Dzookeeper.jmx.log4j.disable=true"
    path = os.pathsep.join(map(str, [*LOGGING_JARS, *jars])) if jars else classpath(kind, root)
    return [*java, quick, *flags, "-cp", path, main, str(config)]


def compile_c(name: str, directory: Path, *flags: str) -> Path:
    """Builds a program of tests/programs in `directory`."""
    subprocess.run(["cc", SOURCES / f"{name}.c", "-o", directory / name, *flags], check=True)
    return directory / name


def java_command(name: str, *flags: str) -> list[str]:
    """Compiles and runs a program of tests/programs."""
    return [*JAVA, *flags, "-cp", classpath(), str(SOURCES / f"{name}.java")]
