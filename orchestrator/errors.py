"""Endings that only the driver knows."""

from ksect.jobs.errors import KsectError
from ksect.jobs.model import Result


class ClusterLost(KsectError):
    """No trial can run any more. The run folder holds every outcome so far."""

    result: Result | None = None  # what is known


class Interrupted(KeyboardInterrupt):
    """A signal ended the run."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number
        self.result: Result | None = None  # what is known


def cluster_lost(why: str) -> ClusterLost:
    return ClusterLost(f"the cluster is lost: {why}")
