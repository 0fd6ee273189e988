"""The child process that holds the connection to Ray. It ends when the driver does."""

import logging
import math
import os
import pickle
import sys
import threading
from concurrent.futures import Future
from functools import partial
from multiprocessing.connection import Connection
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node, utils, worker

from ksect.jobs.limits import MIB
from ksect.orchestrator.cluster.client import (
    LinkDown,
    WorkerLost,
    end_session,
    in_thread,
    outcome_of,
)
from ksect.orchestrator.cluster.gateway import Gateway

_QUIETLY: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


class OwnGateway(Gateway):
    def join(self, address: str) -> None:
        ray.init(address=address, **_QUIETLY)

    def start_private(self, folder: str, workers: int | None, cpus_each: float) -> int:
        """Return how many cores there are. Ray gets the CPUs for the workers even so."""
        cores = max(1, int(utils.get_num_cpus(override_docker_cpu_warning=True)))
        cpus = cores if workers is None or cpus_each > cores else max(1, workers * cpus_each)
        # The first of these probes cloud metadata addresses; the others only slow the start.
        unwanted = ("start_api_server", "start_monitor", "start_log_monitor")
        skipped: dict[str, Any] = dict.fromkeys(unwanted, lambda *_, **__: None)
        # Told that a dependency is missing, Ray's agent serves no HTTP and gathers no metrics.
        minimal = patch.object(utils, "get_dashboard_dependency_error", ImportError)
        with patch.multiple(node.Node, **skipped), minimal:
            ray.init(
                address="local",
                num_cpus=math.ceil(cpus),
                include_dashboard=False,
                object_store_memory=256 * MIB,
                _temp_dir=folder,
                **_QUIETLY,
            )
        return cores

    def nodes(self) -> list[dict[str, Any]]:
        """Of a private Ray's death we know at once, where Ray would take up to a minute."""
        own_node: Any = worker._global_node
        for name, _ in own_node.dead_processes():
            if name in ("raylet", "gcs_server"):
                raise LinkDown(f"the private Ray's {name} died")
        return super().nodes()


def serve(pipe: Connection) -> None:
    gateway = OwnGateway()
    sending = threading.Lock()

    def reply(number: int, call: Future[Any]) -> None:
        value, error = outcome_of(call)
        with sending:
            pipe.send((number, value, error and _portable(error)))

    def listen() -> None:
        try:
            while True:
                number, method, arguments = pipe.recv()
                call = in_thread(getattr(gateway, method), *arguments)
                call.add_done_callback(partial(reply, number))
        finally:
            end_session(os.getpid())
            os._exit(0)

    # Ray's processes die with the thread that starts them, so the first call runs in this one.
    number, method, arguments = pipe.recv()
    listening = in_thread(listen)
    try:
        pipe.send((number, getattr(gateway, method)(*arguments), None))
    except Exception as error:
        pipe.send((number, None, LinkDown(" ".join(str(error).split()))))
    listening.result()


def _portable(error: BaseException) -> BaseException:
    """Reading one of Ray's own errors would import Ray into the driver."""
    try:
        if not type(error).__module__.startswith(("ray.", "grpc")):
            pickle.loads(pickle.dumps(error))
            return error
    except Exception:
        return RuntimeError(repr(error))
    return WorkerLost(f"Ray failed a call: {' '.join(str(error).split())[:200]}")


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    serve(Connection(int(sys.argv[1])))
