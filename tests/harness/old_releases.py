"""The releases of ZooKeeper before 3.8, which come from Maven Central."""

from pathlib import Path

from . import maven
from .programs import Kind

# From 3.6 on, the server needs these, but its pom leaves them to the distribution.
SERVER_NEEDS = [
    "io.dropwizard.metrics:metrics-core:4.1.12.1",
    "org.xerial.snappy:snappy-java:1.1.10.5",
]
LEFT_OUT = [
    "org.slf4j:*",
    "com.github.spotbugs:*",
    "com.sun.jdmk:*",
    "com.sun.jmx:*",
    "javax.jms:*",
]


def jars(kind: Kind) -> list[Path]:
    """None for the other kinds, which scripts/setup installs."""
    if kind.version >= (3, 8):
        return []
    release = f"org.apache.zookeeper:zookeeper:{'.'.join(map(str, kind.version))}"
    needs = SERVER_NEEDS if kind.version >= (3, 6) else []
    return maven.jars(str(kind), [release, *needs], LEFT_OUT)
