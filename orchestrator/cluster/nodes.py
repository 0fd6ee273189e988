"""The cluster's nodes as they come and go, each checked before it is used."""

import math
import platform
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ksect.jobs.node.survey import code_digest, survey
from ksect.orchestrator.cluster.connection import Connection

_SURVEY_SECONDS = 120
_REFRESH_SECONDS = 1


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    resources: Mapping[str, float]
    python: str = ""
    ray: str = ""
    ksect: str = ""
    work_dir: str = ""
    free_bytes: int = 0
    problem: str | None = None  # why it cannot be used

    def fits(self, trial: Mapping[str, float], taken: Mapping[str, float] | None = None) -> int:
        """How many such trials it holds, beside those that have `taken` something."""
        left = {name: self.resources.get(name, 0) - (taken or {}).get(name, 0) for name in trial}
        counts = [left[name] / amount for name, amount in trial.items() if amount]
        return max(0, math.floor(min(counts, default=10**6) + 1e-6))


def on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def run_on(node_id: str, task: Any, *arguments: Any) -> Any:
    """Start a task that waits for no trial's CPUs."""
    return task.options(num_cpus=0, max_retries=0, scheduling_strategy=on_node(node_id)).remote(
        *arguments
    )


def _describer() -> Callable[[str | None], dict[str, Any]]:
    # Nested, so that it travels by value and can answer from a node that has no ksect.
    def describe(work_dir: str | None) -> dict[str, Any]:
        import pathlib
        import platform
        from importlib.metadata import version

        facts: dict[str, Any] = {"python": platform.python_version(), "ray": version("ray")}
        try:
            from ksect.jobs.node.survey import code_digest, survey

            facts["ksect"] = f"{version('ksect')}+{code_digest()}"
        except ImportError as error:
            return facts | {"problem": f"ksect cannot be imported: {error}"}
        return facts | vars(survey(pathlib.Path(work_dir) if work_dir else None))

    return describe


class Nodes:
    """Call `refresh` once; a thread then keeps `alive` up to date."""

    def __init__(self, connection: Connection, work_dir: Path | None) -> None:
        self._work_dir = work_dir
        self._versions = {
            "python": platform.python_version(),
            "ray": ray.__version__,
            "ksect": f"{version('ksect')}+{code_digest()}",
        }
        self._describe = ray.remote(_describer())
        self._known: dict[str, Node] = {}
        self._surveys: dict[str, tuple[Node, Any, float]] = {}
        self._stopped = threading.Event()
        self.alive: list[Node] = []
        self.refreshes = 0  # stands still when the cluster is lost
        self.private = connection.private
        self.driver_node = str(ray.get_runtime_context().get_node_id())

    def wait_for(self, count: int, waiting: Callable[[int], None]) -> None:
        """Return once `count` nodes, and all that are there, have been surveyed."""
        self._refresh()
        while self._surveys or len(self.alive) < count:
            if not self._surveys:
                waiting(len(self.alive))
            time.sleep(0.02 if self._surveys else _REFRESH_SECONDS)
            self._refresh()

    def follow(self) -> None:
        threading.Thread(target=self._follow, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _follow(self) -> None:
        while not self._stopped.wait(_REFRESH_SECONDS):
            with suppress(Exception):  # `refreshes` tells of it
                self._refresh()

    def _refresh(self) -> None:
        entries = {entry["NodeID"]: entry for entry in ray.nodes() if entry["Alive"]}
        for node_id, entry in entries.items():
            if node_id not in self._known and node_id not in self._surveys:
                self._greet(entry)
        for node_id, (node, answer, deadline) in list(self._surveys.items()):
            if node_id not in entries:
                del self._surveys[node_id]
            elif surveyed := self._read_survey(node, answer, deadline):
                self._known[node_id] = surveyed
                del self._surveys[node_id]
        self.alive = [node for node in self._known.values() if node.id in entries]
        self.refreshes += 1

    def _greet(self, entry: Mapping[str, Any]) -> None:
        name = f"{entry['NodeManagerHostname']}@{entry['NodeManagerAddress']}"
        others = [*self._known.values(), *(node for node, _, _ in self._surveys.values())]
        if any(other.name == name for other in others):
            name += f"#{entry['NodeID'][:6]}"
        node = Node(entry["NodeID"], name, entry["Resources"])
        if self.private:
            facts: dict[str, Any] = self._versions | vars(survey(self._work_dir))
            self._known[node.id] = replace(node, **facts)
        else:
            answer = run_on(node.id, self._describe, self._work_dir and str(self._work_dir))
            self._surveys[node.id] = node, answer, time.monotonic() + _SURVEY_SECONDS

    def _read_survey(self, node: Node, answer: Any, deadline: float) -> Node | None:
        try:
            facts = ray.get(answer, timeout=0)
        except ray.exceptions.GetTimeoutError:
            if time.monotonic() < deadline:
                return None
            return replace(node, problem=f"it did not answer within {_SURVEY_SECONDS} s")
        except ray.exceptions.RayError as error:
            return replace(node, problem=f"it cannot run a task: {summary_of(error)}")
        facts["problem"] = facts.get("problem") or self._mismatch(facts)
        return replace(node, **facts)

    def _mismatch(self, facts: Mapping[str, Any]) -> str | None:
        for name, ours in self._versions.items():
            # Pickles travel between patch releases of Python.
            parts = 2 if name == "python" else None
            if facts[name].split(".")[:parts] != ours.split(".")[:parts]:
                return f"it has {name} {facts[name]}, but the driver has {ours}"
        return None


def summary_of(error: Exception) -> str:
    """Ray's messages run to many lines."""
    if isinstance(error, ray.exceptions.OutOfMemoryError) or "low on memory" in str(error):
        return "Ray's memory monitor killed the worker"
    if isinstance(error, ray.exceptions.RayTaskError):
        return repr(error.cause)
    lines = str(error).strip().splitlines() or [type(error).__name__]
    reason = next((line for line in reversed(lines) if line.startswith("The ")), lines[0])
    return reason.split(". ")[0][:200]


def autoscaled_nodes() -> list[Node]:
    """One of each kind of node that an autoscaler could add."""
    config = ray._private.state.state.get_cluster_config()
    return [
        Node("", group.name, dict(group.resources))
        for group in (config.node_group_configs if config else ())
        if group.max_count != 0
    ]
