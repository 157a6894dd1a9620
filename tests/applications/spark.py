"""An active and a standby Spark master, a worker, and a driver that runs job after job."""

from typing import Any

from harness.ports import HOST
from harness.programs import CACHE, SOURCES

from .deployment import Deployment, Interruption, Program, fetch_json, java
from .load import Load, rising

HOME = CACHE / "spark"
DEPLOY = "org.apache.spark.deploy"
SMALL_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def launch(deployment: Deployment, name: str, main: object, *arguments: object) -> Program:
    # The worker looks for its executors' jars here.
    release = deployment.home("spark")
    if not (release / "jars").exists():
        (release / "jars").symlink_to(HOME / "lib")
    environment = [f"SPARK_HOME={release}", f"SPARK_LOCAL_IP={HOST}", "SPARK_SCALA_VERSION=2.13"]
    properties = {
        "spark.deploy.recoveryMode": "ZOOKEEPER",
        "spark.deploy.zookeeper.url": deployment.connect_string,
        "spark.master.rest.enabled": "false",
        "spark.ui.enabled": str(name != "driver").lower(),
        "spark.local.dir": deployment.home(name),
        "spark.driver.host": HOST,
        "spark.executor.memory": "512m",
        "spark.executor.extraJavaOptions": SMALL_JVM,
    }
    command = java([HOME / "lib/*"], main, properties, "512m")
    return deployment.launch(name, "env", *environment, *command, *arguments)


class Master:
    def __init__(self, deployment: Deployment, name: str) -> None:
        port, self.web_port = deployment.port(), deployment.port()
        self.address = f"{HOST}:{port}"
        arguments = ["--host", HOST, "--port", port, "--webui-port", self.web_port]
        self.program = launch(deployment, name, f"{DEPLOY}.master.Master", *arguments)
        deployment.wait_for(self.state, name, self.program)

    def state(self) -> Any:
        return fetch_json(self.web_port, "/json/")

    def charges(self) -> list[str]:
        """The ids of its workers and applications, if it is the active one."""
        state = self.state()
        if state.get("status") != "ALIVE":
            return []
        workers = [worker for worker in state["workers"] if worker["state"] == "ALIVE"]
        return [each["id"] for each in workers + state["activeapps"]]


def run(deployment: Deployment) -> Interruption:
    deployment.ensemble.start_quorum()
    first = Master(deployment, "master1")
    deployment.wait_for(
        lambda: first.state().get("status") == "ALIVE", "its election", first.program
    )
    second = Master(deployment, "master2")
    url = f"spark://{first.address},{second.address}"
    arguments = [
        "--host",
        HOST,
        "--webui-port",
        deployment.port(),
        "--cores",
        1,
        "--memory",
        "512m",
    ]
    worker = launch(deployment, "worker", f"{DEPLOY}.worker.Worker", *arguments, url)
    driver = launch(deployment, "driver", SOURCES / "SparkJobs.java", url)
    deployment.wait_for(lambda: driver.count("job done"), "the first job", worker, driver)
    charges = first.charges()
    assert len(charges) == 2, first.state()

    with (
        Load("an active master", lambda _: first.charges() or second.charges()) as mastery,
        Load("jobs", rising(lambda: driver.count("job done"))) as jobs,
    ):
        pause, _ = deployment.kill_leader(mastery, jobs)
        survived = first.program.running()
        if deployment.keeps_connections:
            assert survived and not first.program.count("SUSPENDED"), "the master noticed"
        first.program.kill()
        deployment.wait_for(second.charges, "the standby to take over", second.program)
        assert second.charges() == charges, "the worker or the application was not recovered"
        deployment.wait_for_progress([jobs], 0)
    return Interruption(pause, "the master stayed" if survived else "the master exited")
