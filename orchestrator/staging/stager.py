"""From a job's checked inputs to what is sent to the nodes."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ksect.jobs.shipping.bundle import Bundle, bundle_of
from ksect.jobs.trial.spec import JobSpec
from ksect.orchestrator.config.resources import format_resources
from ksect.orchestrator.staging.inputs import Inputs
from ksect.orchestrator.staging.stage import StagedProject, stage

_PROJECT_KEYS = {"source", "ignore", "overlay", "patches"}


@dataclass(frozen=True)
class StagedJob:
    inputs: Inputs
    spec: JobSpec
    bundles: Sequence[Bundle] = ()
    workspace_bytes: int = 0
    warnings: Sequence[str] = ()

    @cached_property
    def resources_key(self) -> str:
        """Equal for jobs whose trials can use each other's workers."""
        return format_resources(self.inputs.config.resources)


class Stager:
    """Reads each project once, however many jobs of a sweep use it."""

    def __init__(self, scratch: Path, exclude: Sequence[Path]) -> None:
        self._scratch, self._exclude = scratch, exclude
        self._staged: dict[str, StagedProject] = {}

    def stage(self, inputs: Inputs) -> tuple[StagedJob, dict[str, str]]:
        """With the job come the digests by which `resume` knows its inputs again."""
        config = inputs.config
        key = json.dumps(config.model_dump(mode="json", include=_PROJECT_KEYS))
        if key not in self._staged:
            scratch = self._scratch / str(len(os.listdir(self._scratch)))
            scratch.mkdir()
            self._staged[key] = stage(inputs.project, scratch, self._exclude)
        staged = self._staged[key]
        files = {name: bundle_of(path) for name, path in config.expect.files().items()}
        spec = JobSpec(
            layout=staged.layout,
            build=config.build,
            test=config.test,
            expect=config.expect,
            coverage=config.coverage,
            expect_files={name: bundle.digest for name, bundle in files.items()},
            threads=max(1, int(config.resources["CPU"])),
        )
        bundles = [*staged.bundles, *files.values()]
        digests = {f"expect.{name}": digest for name, digest in spec.expect_files.items()}
        warnings = [*staged.notes, *_pythonpath_warnings(inputs)]
        job = StagedJob(inputs, spec, bundles, staged.workspace_bytes, warnings)
        return job, staged.fingerprint | digests


def _pythonpath_warnings(inputs: Inputs) -> Iterator[str]:
    """Python passes over a misspelt folder, and may then import an installed, unpatched copy."""
    if inputs.config.build:  # it may make the folder
        return
    origins = inputs.project.origins()
    for entry in inputs.config.test.pythonpath:
        inner = {source: os.path.relpath(entry, folder) for source, folder in origins.items()}
        if not any(os.path.exists(f"{source}/{path}") for source, path in inner.items()):
            yield f"test.pythonpath names {entry}, which is not in the source."
