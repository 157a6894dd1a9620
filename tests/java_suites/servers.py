"""The command with which the shims start a server."""

import os
import subprocess
from pathlib import Path

from harness.programs import JAVA, RINGKEEPER, Kind, classpath

HOST_SOURCE = Path(__file__).parent / "shims/ZooKeeperHost.java"


def write_command(kind: Kind, home: Path) -> Path:
    """Writes an argument on each line. Launcher.java fills in CONFIG and FLAGS."""
    if kind is Kind.RINGKEEPER:
        command = [str(RINGKEEPER), "serve", "--config", "CONFIG", "FLAGS"]
    else:
        options = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", classpath(), "-d", str(home)]
        subprocess.run(["javac", *options, HOST_SOURCE], check=True)
        command = [
            *JAVA,
            # Standard output is for the host's confirmations.
            "-XX:+DisplayVMOutputToStderr",
            "-Xlog:disable",
            *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "FLAGS",
            *("-cp", f"{home}{os.pathsep}{classpath()}", "ringkeeper.suites.ZooKeeperHost"),
        ]
    file = home / "command"
    file.write_text("\n".join(command))
    return file
