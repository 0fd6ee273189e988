"""What one checkpoint holds."""

from collections.abc import Iterator
from pathlib import Path

from ksect.jobs.parity.inspection.model import InspectResult
from ksect.jobs.wording import byte_size
from ksect.orchestrator.report.document import Block, Cell, Facts, Table, Verbatim, listing


def blocks(result: InspectResult, folder: Path | None) -> Iterator[Block]:
    yield Facts(list(_facts(result)))
    components: list[list[Cell]] = []
    for component, count in result.components.items():
        first, *others = [*map(Verbatim, result.samples.get(component, []))] or [Verbatim("")]
        components += [[component, count, first]]
        components += [["", "", sample] for sample in others]
    yield Table("Components", ["Component", "Tensors", "Samples"], components, whole=True)
    prefixes = sorted(result.prefixes.items(), key=lambda item: -item[1])
    by_prefix: Iterator[list[Cell]] = ([Verbatim(prefix), count] for prefix, count in prefixes)
    yield from listing("Prefixes", ["Prefix", "Tensors"], by_prefix, prefixes)
    metadata = ([Verbatim(key), Verbatim(value)] for key, value in result.metadata.items())
    yield from listing("Metadata", ["Key", "Value"], metadata, result.metadata)
    if result.tensor_list is not None:
        tensors: list[list[Cell]] = [
            [Verbatim(row.name), Verbatim(str(row.shape)), row.dtype, row.bytes, row.component]
            for row in result.tensor_list
        ]
        yield Table(
            "Tensors", ["Name", "Shape", "Dtype", "Bytes", "Component"], tensors, whole=True
        )


def _facts(result: InspectResult) -> Iterator[tuple[str, Cell]]:
    yield "Path", Verbatim(result.path)
    yield "Size", f"{byte_size(result.bytes)} ({result.bytes:,} bytes)"
    yield "Tensors", result.tensors
    yield "Elements", result.elements
    yield "Dtypes", ", ".join(f"{dtype} ({count:,})" for dtype, count in result.dtypes.items())
    yield "Family", result.family
    yield "Adapter", "yes" if result.adapter else "no"
    if result.complete is not None:
        yield "Complete", "yes" if result.complete else "no"
    if result.missing:
        yield "Missing", ", ".join(result.missing)
