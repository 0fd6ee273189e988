"""All that the driver asks of Ray. Each method blocks, and is called in a thread of its own."""

import json
import threading
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ksect.orchestrator.cluster.actor import TrialActor
from ksect.orchestrator.cluster.client import WorkerLost


class Gateway:
    def __init__(self) -> None:
        self._actor_class: Any = ray.remote(TrialActor)
        self._task = ray.remote(_performer())
        self._actors: dict[int, Any] = {}
        self._tasks: set[Any] = set()
        self._exporting = threading.Lock()  # Ray sends a class or function off at its first use

    def nodes(self) -> list[dict[str, Any]]:
        return [entry for entry in ray.nodes() if entry["Alive"]]

    def own_node(self) -> str:
        return str(ray.get_runtime_context().get_node_id())

    def autoscaler(self) -> tuple[bool, bool]:
        """Whether one runs, and whether it is starting nodes. None tells which it could start."""
        try:
            return _autoscaler_state()
        except Exception:  # these are Ray's private parts, and a run can do without them
            return False, False

    def spawn(self, number: int, resources: Mapping[str, float], node_id: str | None) -> None:
        """Without a node, the actor waits for a new one, which an autoscaler takes as a request."""
        custom = {name: amount for name, amount in resources.items() if amount}
        if node_id:
            place: dict[str, Any] = {"scheduling_strategy": _on_node(node_id)}
        else:
            present = ",".join(entry["NodeID"] for entry in self.nodes())
            place = {"label_selector": {"ray.io/node-id": f"!in({present})"}}
        with self._exporting:
            self._actors[number] = self._actor_class.options(
                num_cpus=custom.pop("CPU", 0),
                num_gpus=custom.pop("GPU", None),
                memory=custom.pop("memory", None),
                resources=custom,
                max_concurrency=3,
                **place,
            ).remote()

    def call(self, number: int, packed: bytes) -> Any:
        return fetch(self._actors[number].call.remote(packed))

    def kill(self, number: int) -> None:
        ray.kill(self._actors.pop(number))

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


def _autoscaler_state() -> tuple[bool, bool]:
    gcs = internal_kv_get_gcs_client()
    messages = import_module("ray.core.generated.autoscaler_pb2")
    status = messages.GetClusterStatusReply.FromString(gcs.get_cluster_status(10))
    if (state := status.autoscaling_state).autoscaler_state_version:
        return True, bool(state.pending_instance_requests or state.pending_instances)
    of_version_1 = gcs.internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode(), None, 10)
    report = json.loads(of_version_1 or "{}").get("autoscaler_report") or {}
    return bool(report), bool(report.get("pending_launches") or report.get("pending_nodes"))


def _performer() -> Callable[[bytes], bytes]:
    # Nested, so that it travels by value and can answer from a node that has no ksect.
    def ksect_task(packed: bytes) -> bytes:
        import pickle

        function, *arguments = pickle.loads(packed)
        return pickle.dumps(function(*arguments))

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
