"""The Gateway on Ray."""

import logging
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ksect.jobs.limits import MIB
from ksect.orchestrator.cluster import ray_compat
from ksect.orchestrator.cluster.actor import TrialActor
from ksect.orchestrator.cluster.gateway import Gateway, GatewayDown, WorkerLost

_QUIETLY: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


class RayGateway(Gateway):
    def __init__(self) -> None:
        self._actor_class: Any = ray.remote(TrialActor)
        self._task = ray.remote(_task_function())
        self._actors: dict[int, Any] = {}
        self._tasks: set[Any] = set()
        self._exporting = threading.Lock()  # Ray sends a class or function off at its first use
        self._private_node: Any = None

    def join(self, address: str) -> None:
        ray_compat.check_address_lookup()
        ray.init(address=address, **_QUIETLY)

    def start_private(self, folder: str, workers: int | None, cpus_each: float) -> int:
        cores = max(1, ray_compat.core_count())
        cpus = cores if workers is None or cpus_each > cores else max(1, workers * cpus_each)
        self._private_node = ray_compat.start_private(
            folder, num_cpus=math.ceil(cpus), object_store_memory=256 * MIB, **_QUIETLY
        )
        return cores

    def nodes(self) -> list[dict[str, Any]]:
        """Of a private Ray's death we know at once, where Ray would take up to a minute."""
        for name in ray_compat.dead_processes(self._private_node) if self._private_node else ():
            if name in ("raylet", "gcs_server"):
                raise GatewayDown(f"the private Ray's {name} died")
        return [entry for entry in ray.nodes() if entry["Alive"]]

    def own_node(self) -> str:
        return str(ray.get_runtime_context().get_node_id())

    def autoscaler(self) -> tuple[bool, bool]:
        try:
            return ray_compat.autoscaler_state()
        except Exception:  # a run can do without knowing
            return False, False

    def spawn(self, key: int, resources: Mapping[str, float], node_id: str | None) -> None:
        custom = {name: amount for name, amount in resources.items() if amount}
        if node_id:
            place: dict[str, Any] = {"scheduling_strategy": _on_node(node_id)}
        else:
            present = ",".join(entry["NodeID"] for entry in self.nodes())
            place = {"label_selector": {"ray.io/node-id": f"!in({present})"}}
        with self._exporting:
            self._actors[key] = self._actor_class.options(
                num_cpus=custom.pop("CPU", 0),
                num_gpus=custom.pop("GPU", None),
                memory=custom.pop("memory", None),
                resources=custom,
                max_concurrency=3,
                **place,
            ).remote()

    def open(self, key: int, packed: bytes) -> Any:
        return fetch(self._actors[key].open.remote(packed))

    def call(self, key: int, packed: bytes) -> Any:
        return fetch(self._actors[key].call.remote(packed))

    def kill(self, key: int) -> None:
        ray.kill(self._actors.pop(key))

    def run(self, node_id: str, packed: bytes) -> Any:
        with self._exporting:
            self._tasks.add(task := run_on(node_id, self._task, packed))
        try:
            return fetch(task)
        finally:
            self._tasks.discard(task)

    def cancel_tasks(self) -> None:
        for task in list(self._tasks):
            ray.cancel(task, force=True)


def _task_function() -> Callable[[bytes], bytes]:
    # Nested, so that it travels by value and can answer from a node that has no ksect.
    def ksect_task(packed: bytes) -> bytes:
        import pickle

        function, args, kwargs = pickle.loads(packed)
        return pickle.dumps(function(*args, **kwargs))

    return ksect_task


def _on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def run_on(node_id: str, task: Any, *arguments: Any) -> Any:
    """Start a task that waits for no trial's CPUs."""
    options = task.options(num_cpus=0, max_retries=0, scheduling_strategy=_on_node(node_id))
    return options.remote(*arguments)


def fetch(answer: Any) -> Any:
    """Raises what the callee raised, out of Ray's wrapping, or WorkerLost."""
    try:
        return ray.get(answer)
    except ray.exceptions.RayError as error:
        cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
    if isinstance(cause, ray.exceptions.RayError):
        raise WorkerLost(_summary_of(cause))
    raise cause


def _summary_of(error: Exception) -> str:
    """Ray's messages run to many lines."""
    if isinstance(error, ray.exceptions.OutOfMemoryError) or "low on memory" in str(error):
        return "Ray's memory monitor killed the worker"
    lines = str(error).strip().splitlines() or [type(error).__name__]
    reason = next((line for line in reversed(lines) if line.startswith("The ")), lines[0])
    return f"the worker was lost: {reason.split('. ')[0][:200]}"
