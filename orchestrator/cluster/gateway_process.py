"""The child process that holds the connection to Ray. It ends when the driver does."""

import os
import pickle
import sys
import threading
from concurrent.futures import Future
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from ksect.orchestrator.cluster.client import end_session, outcome_of
from ksect.orchestrator.cluster.gateway import GatewayDown, WorkerLost, in_thread
from ksect.orchestrator.cluster.ray_gateway import RayGateway


def serve(pipe: Connection) -> None:
    gateway = RayGateway()
    sending = threading.Lock()

    def reply(number: int, call: Future[Any]) -> None:
        value, error = outcome_of(call)
        with sending:
            pipe.send((number, value, error and _portable(error)))

    def listen() -> None:
        try:
            while True:
                number, call = pipe.recv()
                in_thread(partial(call, gateway)).add_done_callback(partial(reply, number))
        finally:
            end_session(os.getpid())
            os._exit(0)

    # Ray's processes die with the thread that starts them, so the first call runs in this one.
    number, call = pipe.recv()
    listening = in_thread(listen)
    try:
        pipe.send((number, call(gateway), None))
    except Exception as error:
        pipe.send((number, None, GatewayDown(" ".join(str(error).split()))))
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
