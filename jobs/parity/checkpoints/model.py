"""Options and result of `ksect compare checkpoints`."""

from typing import Literal

from ksect.jobs.model import Number, Record, Result, Settings, Tolerance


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
