"""From a job's checked inputs to the kit that each of its trials needs."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ksect.jobs.shipping.bundle import bundle_of
from ksect.jobs.trial.spec import JobSpec
from ksect.orchestrator.cluster.trial import Kit
from ksect.orchestrator.staging.inputs import Inputs
from ksect.orchestrator.staging.stage import Staged, stage

_PROJECT_KEYS = {"source", "ignore", "overlay", "patches"}


class Stager:
    """Reads each project once, however many jobs of a sweep use it."""

    def __init__(self, scratch: Path, exclude: Sequence[Path]) -> None:
        self._scratch, self._exclude = scratch, exclude
        self._staged: dict[str, Staged] = {}

    def kit(self, inputs: Inputs) -> tuple[Kit, dict[str, str], list[str]]:
        """The kit, the digests by which `resume` knows the inputs again, and warnings."""
        config = inputs.config
        key = json.dumps(config.model_dump(mode="json", include=_PROJECT_KEYS))
        if key not in self._staged:
            scratch = self._scratch / str(len(os.listdir(self._scratch)))
            scratch.mkdir()
            self._staged[key] = stage(inputs.project, scratch, self._exclude)
        staged = self._staged[key]
        files = {name: bundle_of(path) for name, path in config.expect.files().items()}
        recipe = JobSpec(
            layout=staged.layout,
            build=config.build,
            test=config.test,
            expect=config.expect,
            coverage=config.coverage,
            expect_files={name: bundle.digest for name, bundle in files.items()},
            threads=max(1, int(config.resources["CPU"])),
        )
        bundles = [*staged.bundles, *files.values()]
        digests = {f"expect.{name}": digest for name, digest in recipe.expect_files.items()}
        kit = Kit(recipe, bundles, config.resources, staged.workspace_bytes)
        return kit, staged.fingerprint | digests, [*staged.notes, *_on_pythonpath(inputs)]


def _on_pythonpath(inputs: Inputs) -> Iterator[str]:
    """Python passes over a misspelt folder, and may then import an installed, unpatched copy."""
    if inputs.config.build:  # it may make the folder
        return
    origins = inputs.project.origins()
    for entry in inputs.config.test.pythonpath:
        inner = {source: os.path.relpath(entry, folder) for source, folder in origins.items()}
        if not any(os.path.exists(f"{source}/{path}") for source, path in inner.items()):
            yield f"test.pythonpath names {entry}, which is not in the source."
