"""Starting the programs of Hadoop and HBase, whose start scripts are not in their jars."""

import socket
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import escape

from harness import maven
from harness.ports import HOST
from harness.programs import LOGGING_JARS
from harness.server import Settings

from .deployment import java

OPENED = ("java.io", "java.nio", "java.lang.reflect", "java.util.concurrent", "jdk.internal.ref")
EXPORTED = (
    *("java.base/jdk.internal.misc", "java.base/sun.net.dns", "java.base/sun.net.util"),
    "java.security.jgss/sun.security.krb5",
)


def jars(name: str, artifacts: Sequence[str]) -> list[Path]:
    return [*LOGGING_JARS, *maven.jars(name, artifacts, without=["org.slf4j:*"])]


def write_site(path: Path, settings: Settings) -> None:
    properties = "".join(
        f"<property><name>{key}</name><value>{escape(str(value))}</value></property>\n"
        for key, value in settings.items()
    )
    path.write_text(f"<configuration>\n{properties}</configuration>\n")


def command(
    home: Path, jars: Sequence[Path], main: object, properties: Settings, address: str = HOST
) -> list[str]:
    """Reads the site files in `home`. Takes `address` for this machine's, and never asks DNS."""
    hosts = home / "hosts"
    hosts.write_text(f"{HOST} localhost\n{address} {address} {socket.gethostname()}\n")
    own = {"jdk.net.hosts.file": hosts, "java.net.preferIPv4Stack": "true", "java.io.tmpdir": home}
    program, *arguments = java([home, *jars], main, {**own, **properties}, "384m")
    return [
        program,
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED),
        *(f"--add-exports={package}=ALL-UNNAMED" for package in EXPORTED),
        # Loading classes is most of the work of a short run.
        *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
        *arguments,
    ]
