"""A trial on its way to a worker, and the word that comes back."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ksect.jobs.shipping.bundle import Bundle
from ksect.jobs.trial.report import TrialReport
from ksect.jobs.trial.spec import JobSpec, TrialSpec
from ksect.orchestrator.config.resources import Resources
from ksect.orchestrator.search.protocol import Probe
from ksect.orchestrator.store.journal import TrialRecord


@dataclass(frozen=True)
class Reference:
    """The baseline's trial folder, with which other trials are compared."""

    bundle: Bundle
    name: str


@dataclass(eq=False)
class Kit:
    """What every trial of a job needs."""

    recipe: JobSpec
    bundles: Sequence[Bundle]
    resources: Resources
    workspace_bytes: int
    reference: Reference | None = None  # set when the baseline arrives


@dataclass(eq=False)
class Assignment:
    kit: Kit
    order: TrialSpec
    folder: Path  # in the run folder
    record: TrialRecord
    probe: Probe
    cancelled: bool = False
    phase: str = "shipping"
    began: float = field(default_factory=time.monotonic)

    @property
    def age(self) -> float:
        return time.monotonic() - self.began


@dataclass(frozen=True)
class TrialDone:
    assignment: Assignment
    ending: TrialReport | Exception  # Cancelled, a TrialFault, a KsectError, or a fault in ksect
    seconds: float
    workspace: Path
    reference: Reference | None = None
