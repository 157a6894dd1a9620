"""A Flink job that counts, with its leaders and checkpoints kept in the ensemble."""

import subprocess
from pathlib import Path
from typing import Any

from harness.ports import HOST
from harness.programs import CACHE, LOGGING_JARS, SOURCES

from .deployment import Deployment, Interruption, Program, fetch_json, java, write_settings
from .load import Load, rising

HOME = CACHE / "flink"
JOB_MANAGER = "org.apache.flink.container.entrypoint.StandaloneApplicationClusterEntryPoint"
TASK_MANAGER = "org.apache.flink.runtime.taskexecutor.TaskManagerRunner"
ADDRESSES = (
    *("jobmanager.bind-host", "jobmanager.rpc.address", "rest.address", "rest.bind-address"),
    *("taskmanager.bind-host", "taskmanager.host"),
)
# Flink's start scripts would work these out.
MEMORY = {
    "framework.heap.size": "64m",
    "framework.off-heap.size": "64m",
    "task.heap.size": "64m",
    "task.off-heap.size": "0m",
    "network.min": "16m",
    "network.max": "16m",
    "managed.size": "16m",
    "jvm-metaspace.size": "128m",
    "jvm-overhead.min": "64m",
    "jvm-overhead.max": "64m",
}


def jars() -> list[Path]:
    """Flink may be installed after this module is imported."""
    return [*LOGGING_JARS, *HOME.glob("lib/flink-dist-*.jar")]


def configure(deployment: Deployment, rest_port: int) -> None:
    home = deployment.home("flink")
    settings = {
        "high-availability.type": "zookeeper",
        "high-availability.zookeeper.quorum": deployment.connect_string,
        "high-availability.storageDir": (home / "recovery").as_uri(),
        "execution.checkpointing.dir": (home / "checkpoints").as_uri(),
        "execution.checkpointing.interval": "100ms",
        "io.tmp.dirs": home,
        "web.tmpdir": home,
        "rest.port": rest_port,
        "web.refresh-interval": 50,
        "taskmanager.cpu.cores": 1,
        **dict.fromkeys(ADDRESSES, HOST),
        **{f"taskmanager.memory.{key}": size for key, size in MEMORY.items()},
    }
    write_settings(home / "config.yaml", settings, ": ")
    classpath = ":".join(map(str, jars()))
    subprocess.check_call(["javac", "-cp", classpath, "-d", home, SOURCES / "FlinkCount.java"])


def launch(deployment: Deployment, name: str, main: str, *arguments: str) -> Program:
    home = deployment.home("flink")
    command = java([*jars(), home], main, {"java.io.tmpdir": home}, "384m")
    return deployment.launch(name, *command, "--configDir", home, *arguments)


def run(deployment: Deployment) -> Interruption:
    deployment.ensemble.start_quorum()
    port = deployment.port()
    configure(deployment, port)
    job = ("--job-classname", "FlinkCount")
    manager = launch(deployment, "jobmanager1", JOB_MANAGER, *job)
    tasks = launch(deployment, "taskmanager", TASK_MANAGER)

    def checkpoints() -> int:
        return manager.count("Completed checkpoint")

    def latest(kind: str) -> int:
        """A job manager that has just lost its connection answers nothing for a while."""

        def ask() -> Any:
            jobs = fetch_json(port, "/jobs").get("jobs")
            reply = fetch_json(port, f"/jobs/{jobs[0]['id']}/checkpoints") if jobs else {}
            return reply.get("latest", {}).get(kind)

        return int(deployment.wait_for(ask, f"the last {kind} checkpoint", manager)["id"])

    deployment.wait_for(checkpoints, "the first checkpoint", manager, tasks)
    with Load("checkpoints", rising(checkpoints)) as load:
        (pause,) = deployment.disturb_leader(load)
    restarts = tasks.count("counting from") - 1
    assert not (restarts and deployment.keeps_connections), "the job restarted"

    # Only the ensemble can tell a new job manager where the checkpoints are.
    completed = latest("completed")
    manager.kill()
    manager = launch(deployment, "jobmanager2", JOB_MANAGER, *job)
    deployment.wait_for(checkpoints, "a new job manager to carry on", manager, tasks)
    assert latest("restored") >= completed, "a checkpoint is lost"
    assert tasks.count("counting from 0") == 1 and not tasks.count("miscounted")
    return Interruption(pause, "the job restarted" if restarts else "the job ran on")
