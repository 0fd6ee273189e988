"""The Ray actor that holds a trial's resources, and the environment it gives to commands."""

import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import ray

if TYPE_CHECKING:
    from ksect.jobs.node.service import NodeSettings

_RAY_FOLDER = str(Path(ray.__file__).parent)


def _names_devices(name: str) -> bool:
    return "_VISIBLE_" in name or name == "ONEAPI_DEVICE_SELECTOR"


def _node_environment() -> dict[str, str]:
    """The node's own, without what Ray added and without thread counts, which must not vary."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("RAY_")
        and not name.endswith("_NUM_THREADS")
        and name not in ("PYTHONBREAKPOINT", "SPT_NOENV")
    }
    entries = environment.pop("PYTHONPATH", "").split(os.pathsep)
    if kept := [entry for entry in entries if entry and not entry.startswith(_RAY_FOLDER)]:
        environment["PYTHONPATH"] = os.pathsep.join(kept)
    return environment


class TrialActor:
    """A WorkerService. Nothing can fail at its start, where Ray buries the cause."""

    def call(self, packed: bytes) -> bytes:
        method, *arguments = pickle.loads(packed)
        work = self._open if method == "open" else getattr(self._station, method)
        return pickle.dumps(work(*arguments))

    def _open(
        self, site: "NodeSettings", driver_environment: Mapping[str, str] | None
    ) -> tuple[str, Path]:
        """Return the node's id and the workspace's path."""
        from ksect.jobs.node.service import (
            WorkerService,  # late, since the gateway has no use for it
        )
        from ksect.jobs.trial.command.environment import trial_path

        environment = dict(driver_environment or _node_environment())
        environment |= {name: value for name, value in os.environ.items() if _names_devices(name)}
        environment["PATH"] = trial_path(environment.get("PATH", os.defpath))
        self._station = WorkerService(site, environment)
        return ray.get_runtime_context().get_node_id(), self._station.workspace()
