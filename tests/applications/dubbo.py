"""A Dubbo consumer that finds its providers through the ensemble."""

import sys

from harness.programs import CACHE, SOURCES

from .deployment import Deployment, Interruption, Program
from .load import Load, rising


def run(deployment: Deployment) -> Interruption:
    deployment.ensemble.start_quorum()
    # This Dubbo takes a single address, so it cannot leave a server that dies.
    registry = deployment.ensemble.followers()[0].address

    def launch(name: str, *arguments: object) -> Program:
        python = ["env", f"PYTHONPATH={CACHE / 'dubbo'}", sys.executable, "-u"]
        return deployment.launch(name, *python, SOURCES / "dubbo_peer.py", registry, *arguments)

    first = launch("provider1", "first", deployment.port())
    deployment.wait_for(lambda: first.count("providing"), "the provider", first)
    consumer = launch("consumer")
    deployment.wait_for(lambda: consumer.count("answer from first"), "the first call", consumer)
    with Load("calls", rising(lambda: consumer.count("answer from"))) as calls:
        (pause,) = deployment.disturb_leader(calls)
    suspended = consumer.count("Connection suspended") > 0
    assert not (suspended and deployment.keeps_connections), "the consumer noticed"

    # The watch from before the election must tell the consumer of a newcomer.
    second = launch("provider2", "second", deployment.port())
    deployment.wait_for(
        lambda: consumer.count("answer from second"), "the newcomer", consumer, second
    )
    return Interruption(pause, "the registry was suspended" if suspended else "the registry stayed")
