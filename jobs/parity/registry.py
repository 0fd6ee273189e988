"""Every parity check as a job: its arguments, its result and the function that runs it."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, ValidationInfo

from ksect.jobs.errors import KsectError
from ksect.jobs.model import Result, Settings, UserPath, resolve_path
from ksect.jobs.parity.checkpoints.model import CheckpointOptions, CheckpointsResult
from ksect.jobs.parity.drafts.model import DraftOptions, DraftsResult
from ksect.jobs.parity.inspection.model import InspectOptions, InspectResult
from ksect.jobs.parity.mapper import Mapper, in_process
from ksect.jobs.parity.metrics.model import MetricOptions, MetricsResult
from ksect.jobs.parity.tokenizers.model import TokenizerOptions, TokenizersResult, is_hub_name


def _folder_or_hub_name(value: str, info: ValidationInfo) -> str:
    path = resolve_path(value, info)
    return value if is_hub_name(value, path) else str(path)


def _png(path: Path) -> Path:
    if path.suffix.lower() != ".png":
        raise ValueError(f"{path}: the plot is a PNG file, so its name must end in .png")
    return path


Tokenizer = Annotated[str, AfterValidator(_folder_or_hub_name)]
PlotFile = Annotated[UserPath, AfterValidator(_png)]


class Check(Settings):
    """A check's inputs together with its options."""

    kind: ClassVar[str]
    result: ClassVar[type[Result]]

    def inputs(self) -> list[Path | str]:
        """The function's first arguments. A string is a hub name."""
        raise NotImplementedError

    def reads(self) -> list[Path | str]:
        """All that a node must see to run the check."""
        return self.inputs()

    @property
    def plot_file(self) -> Path | None:
        return getattr(self, "plot", None)

    def run(self, mapper: Mapper = in_process) -> Result:
        function = self._function()
        try:
            result: Result = function(*self.inputs(), self, mapper)
        except OSError as error:
            if error.filename is None:
                raise
            raise KsectError(f"{error.filename}: cannot be read: {error.strerror}") from None
        return result

    def _function(self) -> Any:
        return comparison(self.kind).compare


class InspectCheck(Check, InspectOptions):
    kind, result = "inspect", InspectResult

    path: UserPath
    """A safetensors file, a shard index, a model folder or a torch file."""

    def inputs(self) -> list[Path | str]:
        return [self.path]

    def _function(self) -> Any:
        from ksect.jobs.parity.inspection.inspect import inspect

        return inspect


class _TwoFiles(Check):
    a: UserPath
    """The reference."""
    b: UserPath
    """What is compared with it."""

    def inputs(self) -> list[Path | str]:
        return [self.a, self.b]


class CheckpointsCheck(_TwoFiles, CheckpointOptions):
    kind, result = "checkpoints", CheckpointsResult


class DraftsCheck(_TwoFiles, DraftOptions):
    kind, result = "drafts", DraftsResult


class MetricsCheck(_TwoFiles, MetricOptions):
    kind, result = "metrics", MetricsResult

    plot: PlotFile | None = None
    """Draw the curves into this PNG file."""


class TokenizersCheck(Check, TokenizerOptions):
    kind, result = "tokenizers", TokenizersResult

    a: Tokenizer
    """The reference: a hub name or a folder."""
    b: Tokenizer
    """What is compared with it."""
    plot: PlotFile | None = None
    """Draw the histograms into this PNG file."""

    def inputs(self) -> list[Path | str]:
        return [Path(name) if Path(name).is_absolute() else name for name in (self.a, self.b)]

    def reads(self) -> list[Path | str]:
        return [*self.inputs(), self.data]


CHECKS: dict[str, type[Check]] = {
    check.kind: check
    for check in (InspectCheck, CheckpointsCheck, DraftsCheck, TokenizersCheck, MetricsCheck)
}


def comparison(kind: str) -> Any:
    """The module with a check's `compare` and `validate`. It is heavy, so it is imported late."""
    return import_module(f"ksect.jobs.parity.{kind}.compare")
