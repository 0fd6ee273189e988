"""`inspect` as a job."""

from pathlib import Path
from typing import Any

from ksect.jobs.model import UserPath
from ksect.jobs.parity.check import Check
from ksect.jobs.parity.inspection.model import InspectOptions, InspectResult


class InspectCheck(Check, InspectOptions):
    result = InspectResult

    path: UserPath
    """A safetensors file, a shard index, a model folder or a torch file."""

    def inputs(self) -> list[Path | str]:
        return [self.path]

    def _function(self) -> Any:
        from ksect.jobs.parity.inspection.inspect import inspect

        return inspect
