"""Runs the pods of a rendered StatefulSet in namespaces, as a kubelet would."""

import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from http.client import HTTPConnection, HTTPException
from os import kill
from pathlib import Path
from signal import SIGTERM
from typing import Any, Self

from .namespaces import Holder
from .programs import RINGKEEPER, compile_c
from .server import entering, spawn
from .waiting import WAIT_LIMIT, wait_for

Manifest = dict[str, Any]

_SUBNET = "10.77.0"
_SEND_A_SOCKET = (
    "import socket, sys; new = socket.socket();"
    "socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b'.'], [new.fileno()])"
)


class Node:
    """A network of its own, with the names, volumes and Secrets that the pods on it use."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.pods: dict[int, Pod] = {}
        self.set: Manifest = {}
        self.hosts = directory / "hosts"
        self.hosts.write_text("127.0.0.1 localhost\n")
        (directory / "nsswitch.conf").write_text("hosts: files\n")
        self.seccomp = compile_c("forbid_io_uring", directory)
        self._last_address = 1
        self.holder = Holder(["unshare", "-Urn"], directory)
        self.ip(
            # Otherwise the bridge borrows a pod's address, and the other pods lose the node when
            # that pod goes.
            "link add pods address 02:00:00:00:00:01 type bridge",
            f"addr add {_SUBNET}.1/24 dev pods",
            "link set pods up",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for pod in self.pods.values():
            pod.kill()
        self.holder.close()
        for log in sorted(self.directory.glob("*.log")) if failure else ():
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-5000:]}")

    def ip(self, *commands: str, pid: int | None = None) -> None:
        command = [*entering(pid or self.holder.pid, "--net"), "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(commands), text=True, check=True)

    def put(self, name: str, files: Mapping[str, str]) -> None:
        """Writes a ConfigMap or a Secret, whose files all change at once, by one link."""
        folder = self.directory / "objects" / name
        folder.mkdir(parents=True, exist_ok=True)
        version = folder / f"..{len(list(folder.glob('..[0-9]*')))}"
        version.mkdir()
        for file, text in files.items():
            (version / file).write_text(text)
        (folder / "..new").symlink_to(version.name)
        (folder / "..new").rename(folder / "..data")
        for file in files.keys() - {path.name for path in folder.iterdir()}:
            (folder / file).symlink_to(f"..data/{file}")

    def apply(self, manifests: Sequence[Manifest]) -> None:
        """Starts and stops pods to match `replicas`, and then replaces the outdated ones."""
        for manifest in manifests:
            if manifest["kind"] == "ConfigMap":
                self.put(manifest["metadata"]["name"], manifest["data"])
            elif manifest["kind"] == "StatefulSet":
                self.set = manifest
        wanted = range(self.set["spec"]["replicas"])
        for ordinal in self.pods.keys() - wanted:
            self.pods.pop(ordinal).stop()
        for ordinal in wanted - self.pods.keys():
            self.pods[ordinal] = Pod(self, ordinal)
        for pod in self.pods.values():
            pod.wait_until_ready()
        for ordinal in reversed(wanted):
            if self.pods[ordinal].template != self.set["spec"]["template"]:
                self.replace(ordinal)

    def replace(self, ordinal: int) -> None:
        self.pods[ordinal].stop()
        self.pods[ordinal] = Pod(self, ordinal)
        self.pods[ordinal].wait_until_ready()

    def attach(self, pid: int, name: str) -> str:
        """Gives a pod's network a new address, and points `name` at that."""
        self._last_address += 1
        link, address = f"pod{self._last_address}", f"{_SUBNET}.{self._last_address}"
        self.ip(
            f"link add {link} type veth peer name eth0 netns {pid}",
            f"link set {link} master pods up",
        )
        self.ip(f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up", pid=pid)
        others = [
            line for line in self.hosts.read_text().splitlines() if not line.endswith(f" {name}")
        ]
        # In place, since the pods have the file itself mounted.
        self.hosts.write_text("".join(f"{line}\n" for line in [*others, f"{address} {name}"]))
        return address

    def dial(self, address: str, port: int) -> socket.socket:
        """A socket stays in the network in which it was made."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            maker = [sys.executable, "-S", "-c", _SEND_A_SOCKET, str(theirs.fileno())]
            command = [*entering(self.holder.pid, "--net"), *maker]
            subprocess.run(command, pass_fds=[theirs.fileno()], check=True)
            made = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        made.settimeout(WAIT_LIMIT)
        made.connect((address, port))
        return made


class Pod:
    def __init__(self, node: Node, ordinal: int) -> None:
        self._node = node
        metadata, spec = node.set["metadata"], node.set["spec"]
        self.template = spec["template"]
        self.name = f"{metadata['name']}-{ordinal}"
        self.host = f"{self.name}.{spec['serviceName']}.{metadata['namespace']}.svc.cluster.local"
        self._holder = Holder(
            [*entering(node.holder.pid, "--net"), "unshare", "-n"], node.directory
        )
        self.address = node.attach(self._holder.pid, self.host)
        self._containers = {one["name"]: one for one in self.template["spec"]["containers"]}
        self._main = self._containers[
            self.template["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"]
        ]
        self._processes = {
            name: spawn([*self._sandbox(one), *one["command"]], node.directory, self._log(name))
            for name, one in self._containers.items()
        }

    def _log(self, container: str) -> Path:
        return self._node.directory / f"{self.name}.{container}.log"

    def log(self) -> str:
        return self._log(self._main["name"]).read_text()

    def volume(self, name: str) -> Path:
        """A volume that the pod does not list is one of its own claims."""
        listed = {one["name"]: one for one in self.template["spec"]["volumes"]}
        match listed.get(name):
            case {"configMap": {"name": source}} | {"secret": {"secretName": source}}:
                return self._node.directory / "objects" / str(source)
            case {"emptyDir": _}:
                folder = f"{name}-{self.address}"
            case {"persistentVolumeClaim": {"claimName": claim}}:
                folder = claim
            case _:
                claims = self._node.set["spec"]["volumeClaimTemplates"]
                assert name in [claim["metadata"]["name"] for claim in claims]
                folder = f"{name}-{self.name}"
        (self._node.directory / folder).mkdir(exist_ok=True)
        return self._node.directory / folder

    def _sandbox(self, container: Manifest) -> list[str]:
        """A read-only root, no capabilities, and no io_uring, which the default profile denies."""
        user, files = self.template["spec"]["securityContext"], self._node.directory
        words: list[object] = [
            "bwrap",
            "--unshare-user",
            "--unshare-pid",
            "--as-pid-1",
            "--die-with-parent",
        ]
        words += ["--uid", user["runAsUser"], "--gid", user["runAsGroup"], "--cap-drop", "ALL"]
        for folder in "/usr", "/bin", "/lib", "/lib64", "/sys":
            words += ["--ro-bind-try", folder, folder]
        for file in "hosts", "nsswitch.conf":
            words += ["--ro-bind", files / file, f"/etc/{file}"]
        words += [
            "--ro-bind",
            RINGKEEPER,
            "/image/ringkeeper",
            "--ro-bind",
            self._node.seccomp,
            "/image/seccomp",
        ]
        for mount in container["volumeMounts"]:
            kind = "--ro-bind" if mount.get("readOnly") else "--bind"
            words += [kind, self.volume(mount["name"]), mount["mountPath"]]
        words += ["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/", "--chdir", "/"]
        words += ["--clearenv", "--setenv", "PATH", "/image:/usr/bin:/bin"]
        for variable in container["env"]:
            fields = {"metadata.name": self.name}
            value = variable.get("value") or fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
            words += ["--setenv", variable["name"], value]
        return [*entering(self._holder.pid, "--net"), *map(str, words), "seccomp"]

    def run(self, *command: object) -> str:
        """As `kubectl exec` does."""
        done = subprocess.run(
            [*self._sandbox(self._main), *map(str, command)], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def dial(self, port: str) -> socket.socket:
        numbers = {one["name"]: one["containerPort"] for one in self._main["ports"]}
        return self._node.dial(self.address, numbers.get(port) or int(port))

    def get(self, port: str, path: str) -> str | None:
        """The body, if the status is 200."""
        connection = HTTPConnection(self.address)
        try:
            connection.sock = self.dial(port)
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
        except (OSError, HTTPException):
            return None
        finally:
            connection.close()

    def passes(self, probe: str) -> bool:
        for name, process in self._processes.items():
            assert process.poll() is None, f"the container {name} of {self.name} ended"
        return self.get(**self._main[probe]["httpGet"]) is not None

    def wait_until_ready(self) -> None:
        probes = "startupProbe", "livenessProbe", "readinessProbe"
        wait_for(lambda: all(map(self.passes, probes)), f"{self.name} to be ready")

    def stop(self) -> None:
        """Each container's first process gets SIGTERM, and must end well."""
        for process in self._processes.values():
            kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), SIGTERM)
        statuses = {name: process.wait(WAIT_LIMIT) for name, process in self._processes.items()}
        self.kill()
        assert not any(statuses.values()), statuses

    def kill(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.wait()
        self._holder.close()
