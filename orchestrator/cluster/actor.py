"""The Ray actor that holds a trial's resources, and the environment it gives to commands."""

import os
from collections.abc import Mapping
from pathlib import Path

import ray

from ksect.jobs.node.station import Site, Station
from ksect.jobs.node.survey import trial_path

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


class TrialActor(Station):
    def __init__(self) -> None:
        """Nothing can fail here, where Ray would bury the cause."""

    def open(self, site: Site, driver_environment: Mapping[str, str] | None) -> tuple[str, Path]:
        """Return the node's id and the workspace's path."""
        environment = dict(driver_environment or _node_environment())
        environment |= {name: value for name, value in os.environ.items() if _names_devices(name)}
        environment["PATH"] = trial_path(environment.get("PATH", os.defpath))
        super().__init__(site, environment)
        return ray.get_runtime_context().get_node_id(), self.workspace()
