"""Two checkpoints: names, then types, then values."""

from collections.abc import Iterator
from pathlib import Path

from ksect.jobs.parity.checkpoints.model import CheckpointsResult, Difference, TensorType
from ksect.orchestrator.report.document import Block, Cell, Facts, Verbatim, listing, names

_FIGURES = ["Differ", "Of", "Max abs", "Max rel", "Mean abs", "Cosine"]


def blocks(result: CheckpointsResult, folder: Path | None) -> Iterator[Block]:
    yield Facts(
        [
            ("A", Verbatim(result.a)),
            ("B", Verbatim(result.b)),
            ("In common", result.common_count),
            ("Only in A", len(result.only_in_a)),
            ("Only in B", len(result.only_in_b)),
        ]
    )
    prefixes = sorted(result.prefixes.items(), key=lambda item: item[1].a == item[1].b)
    counts: Iterator[list[Cell]] = ([Verbatim(prefix), n.a, n.b] for prefix, n in prefixes)
    yield from listing("Prefixes", ["Prefix", "Tensors in A", "Tensors in B"], counts, prefixes)
    yield from names("Only in A", result.only_in_a)
    yield from names("Only in B", result.only_in_b)
    yield from listing(
        "Shapes or dtypes that differ",
        ["Tensor", "A", "B", *_FIGURES],
        (
            [Verbatim(m.name), _type(m.a), _type(m.b), *_figures(m.values)]
            for m in result.mismatched
        ),
        result.mismatched,
    )
    yield from listing(
        "Values that differ, worst first",
        ["Tensor", *_FIGURES],
        ([Verbatim(tensor.name), *_figures(tensor)] for tensor in result.different),
        result.different,
    )


def _type(tensor: TensorType) -> Verbatim:
    return Verbatim(f"{tensor.dtype} {tensor.shape}")


def _figures(of: Difference | None) -> list[Cell]:
    if of is None:
        return [None] * len(_FIGURES)
    return [of.count, of.elements, of.max_abs, of.max_rel, of.mean_abs, f"{of.cosine:.8f}"]
