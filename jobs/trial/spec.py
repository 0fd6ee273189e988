"""What a worker is told: once for a job, and once for each trial."""

from collections.abc import Mapping
from dataclasses import dataclass

from ksect.jobs.subsets import Subset
from ksect.jobs.trial.settings import BuildSettings, ExpectSettings, TestSettings
from ksect.jobs.workspace.layout import Layout


@dataclass(frozen=True)
class JobSpec:
    """Everything that the trials of one job have in common."""

    layout: Layout
    build: BuildSettings | None
    test: TestSettings
    expect: ExpectSettings
    coverage: bool
    # The digest of the bundle that holds each of `expect.files()`, by its name there.
    expect_files: Mapping[str, str]
    threads: int


@dataclass(frozen=True)
class TrialSpec:
    name: str  # KSECT_TRIAL
    subset: Subset
    # With `reference: baseline`: this trial's outputs become the reference.
    is_reference: bool = False
    stops_early: bool = True  # with `expect.metrics`: at the first step that diverges
