"""What `ksect compare checkpoints` takes and gives."""

from pathlib import Path
from typing import Literal

from ksect.jobs.model import Number, Record, Result, Settings, Tolerance
from ksect.jobs.parity.check import Expected, Reference, TwoFiles
from ksect.jobs.text import read_json
from ksect.jobs.values import Output, leads_out


class CheckpointOptions(Settings):
    rtol: Tolerance = 0.0
    """Relative tolerance: an element passes if |b - a| <= atol + rtol * |a|."""
    atol: Tolerance = 0.0
    """Absolute tolerance."""
    keys_only: bool = False
    """Compare names, shapes and dtypes, and read no values."""


class PrefixCounts(Record):
    a: int
    b: int


class Difference(Record):
    """How far one tensor of B lies from that of A. The figures are over all its elements."""

    name: str
    count: int  # elements past tolerance
    elements: int
    max_abs: Number
    max_rel: Number
    mean_abs: Number
    cosine: Number


class TensorType(Record):
    shape: list[int]
    dtype: str  # as safetensors spells it: BF16, F32, I64


class Mismatch(Record):
    """A tensor whose shape or dtype is not the same on both sides."""

    name: str
    a: TensorType
    b: TensorType
    values: Difference | None = None  # where only the dtype differs, even within tolerance


class CheckpointsResult(Result):
    """`notes` point out wrapper prefixes, omitted tied weights and transposed tensors."""

    kind: Literal["checkpoints"] = "checkpoints"
    status: Literal["pass", "fail"]
    a: str
    b: str
    common_count: int
    only_in_a: list[str]
    only_in_b: list[str]
    prefixes: dict[str, PrefixCounts]
    mismatched: list[Mismatch]
    different: list[Difference]  # worst first


class ExpectedCheckpoint(Expected, CheckpointOptions):
    description = "A checkpoint agrees with the reference."

    path: Output
    """The checkpoint that the test writes, from `test.cwd`."""
    reference: Reference
    """A file or folder, or `baseline`: what the test gives with no patch applied."""

    def files_beside(self, path: Path) -> list[str]:
        """The shards of an index."""
        index = read_json(path) if path.suffix == ".json" else None
        weight_map = index.get("weight_map") if isinstance(index, dict) else None
        shards = set(map(str, weight_map.values())) if isinstance(weight_map, dict) else set()
        return sorted(shard for shard in shards if not leads_out(shard))


class CheckpointsCheck(TwoFiles, CheckpointOptions):
    result, expected = CheckpointsResult, ExpectedCheckpoint
