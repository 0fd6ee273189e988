"""The `build`, `test` and `expect` sections of a config."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from ksect.jobs.errors import KsectError
from ksect.jobs.model import Settings, resolve_path
from ksect.jobs.parity.checkpoints.model import CheckpointOptions
from ksect.jobs.parity.drafts.model import DraftOptions
from ksect.jobs.parity.metrics.model import MetricOptions
from ksect.jobs.parity.registry import comparison
from ksect.jobs.parity.tokenizers.model import TokenizerOptions, is_hub_name
from ksect.jobs.text import read_json
from ksect.jobs.trial.values import (
    Command,
    Duration,
    Folder,
    Output,
    Pattern,
    VariableName,
    Word,
    check_output,
    leads_out,
)

BASELINE = "baseline"


class BuildSettings(Settings):
    """Runs in the workspace's root, after any diffs are applied."""

    command: Command
    """A string runs in bash; a list runs as is."""
    log: Output | None = None
    """A file or glob, from the workspace's root, that is read beside the command's own output."""
    fail_pattern: Pattern | None = None
    """A regular expression. A line of the log that it matches fails the build, even on exit 0."""
    timeout: Duration | None = None
    """Such as 90s, 10m or 1h30m. A build that takes longer fails."""

    @field_validator("log")
    @classmethod
    def _log_stays_inside(cls, log: str | None) -> str | None:
        return log and check_output(log)


class TestSettings(Settings):
    """The command whose ending, with `expect`, makes a trial good or bad."""

    command: Command
    """A string runs in bash; a list runs as is. Exit status 125 skips the trial."""
    cwd: Folder = "."
    """Where the command runs, from the workspace's root."""
    env: dict[VariableName, Word] = Field(default_factory=dict)
    """Environment variables. The build gets them too."""
    pythonpath: list[Folder] = Field(default_factory=list)
    """Folders, from the workspace's root, that Python imports from. The build gets them too."""
    log: Output | None = None
    """A file or glob, from `cwd`, that is read beside the command's own output."""
    timeout: Duration | None = None
    """Such as 90s, 10m or 1h30m."""
    on_timeout: Literal["bad", "skip"] = "bad"
    """The verdict of a test that runs out of time."""
    ignore_exit: bool = False
    """Judge by `expect` alone, for launchers that crash at teardown."""

    @field_validator("pythonpath", mode="before", json_schema_input_type=list[str] | str)
    @classmethod
    def _one_folder_needs_no_list(cls, value: object) -> object:
        return value.split(":") if isinstance(value, str) else value

    @field_validator("log")
    @classmethod
    def _log_stays_inside(cls, log: str | None, info: ValidationInfo) -> str | None:
        return log and check_output(log, info.data.get("cwd", "."))


def _file_reference(value: str, info: ValidationInfo) -> str:
    return value if value == BASELINE else str(resolve_path(value, info))


def _tokenizer_reference(value: str, info: ValidationInfo) -> str:
    return value if is_hub_name(value, resolve_path(value, info)) else _file_reference(value, info)


Reference = Annotated[Word, Field(min_length=1), AfterValidator(_file_reference)]


class ExpectedMetrics(MetricOptions):
    path: Output | None = None
    """The file or glob, from `test.cwd`, that holds the metrics. Default: the test's log."""
    reference: Reference
    """A file, or `baseline`: what the test gives with no patch applied."""


class ExpectedCheckpoint(CheckpointOptions):
    path: Output
    """The checkpoint that the test writes, from `test.cwd`."""
    reference: Reference
    """A file or folder, or `baseline`: what the test gives with no patch applied."""


class ExpectedDrafts(DraftOptions):
    path: Output
    """The drafts that the test writes, from `test.cwd`."""
    reference: Reference
    """A file, or `baseline`: what the test gives with no patch applied."""


class ExpectedTokenizer(TokenizerOptions):
    path: Output
    """The tokenizer folder that the test writes, from `test.cwd`."""
    reference: Annotated[Word, Field(min_length=1), AfterValidator(_tokenizer_reference)]
    """A folder, a hub name, or `baseline`: what the test gives with no patch applied."""


Expected = ExpectedMetrics | ExpectedCheckpoint | ExpectedDrafts | ExpectedTokenizer


class ExpectSettings(Settings):
    """All that are given must hold."""

    contains: str | None = None
    """Literal text in the test's log."""
    metrics: ExpectedMetrics | None = None
    """Loss curves and the like agree with the reference, step by step."""
    checkpoints: ExpectedCheckpoint | None = None
    """A checkpoint agrees with the reference."""
    drafts: ExpectedDrafts | None = None
    """A speculative decoder's drafts agree with the reference."""
    tokenizers: ExpectedTokenizer | None = None
    """A tokenizer gives the same ids as the reference."""

    @field_validator("contains")
    @classmethod
    def _can_be_missing(cls, text: str | None) -> str | None:
        if text is not None and not text.strip():
            raise ValueError("the text is empty, so every log would contain it")
        return text and text.strip("\n")  # YAML's block scalars end in a line break

    def checks(self) -> dict[str, Expected]:
        """The parity checks that are given, by kind."""
        return {kind: check for kind, check in self if isinstance(check, Expected)}

    @property
    def uses_baseline(self) -> bool:
        return any(check.reference == BASELINE for check in self.checks().values())

    def named(self) -> dict[str, Path]:
        """The driver's files and folders that this section names."""
        paths = {f"{kind}.reference": Path(c.reference) for kind, c in self.checks().items()}
        if self.tokenizers:
            paths["tokenizers.data"] = self.tokenizers.data
        return {name: path for name, path in paths.items() if path.is_absolute()}

    def files(self) -> dict[str, Path]:
        """What the workers need: those, and an index's shards as `checkpoints.reference/SHARD`."""
        files = self.named()
        if index := files.get("checkpoints.reference"):
            for shard in shards_beside(index):
                files[f"checkpoints.reference/{shard}"] = index.parent / shard
        return files

    def check_paths(self, cwd: str) -> None:
        """Raise KsectError unless every output of a test that runs in `cwd` is in the workspace."""
        for kind, check in self.checks().items():
            try:
                if check.path is not None:
                    check_output(check.path, cwd)
            except ValueError as error:
                raise KsectError(f"expect.{kind}.path: {error}") from None

    def check_files(self) -> None:
        """Raise KsectError unless every reference can be used."""
        for kind, check in self.checks().items():
            try:
                if check.reference != BASELINE:
                    path = Path(check.reference)
                    comparison(kind).validate(
                        path if path.is_absolute() else check.reference, check
                    )
            except KsectError as error:
                raise KsectError(f"expect.{kind}.reference: {error}") from None
        if self.tokenizers and self.tokenizers.reference == BASELINE:
            from ksect.jobs.parity.tokenizers.records import read_texts

            for _ in read_texts(self.tokenizers):  # a bad record raises
                pass


def shards_beside(checkpoint: Path) -> list[str]:
    """The files that a shard index names, from its folder; none for any other checkpoint."""
    index = read_json(checkpoint) if checkpoint.suffix == ".json" else None
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    shards = set(map(str, weight_map.values())) if isinstance(weight_map, dict) else set()
    return sorted(shard for shard in shards if not leads_out(shard))
