"""What one checkpoint holds."""

from collections.abc import Iterator

from ksect.jobs.parity.inspection.model import InspectResult
from ksect.jobs.wording import byte_size
from ksect.orchestrator.report import document as doc


def blocks(result: InspectResult) -> Iterator[doc.Block]:
    yield doc.Facts(list(_facts(result)))
    components: list[doc.Row] = []
    for component, count in result.components.items():
        first, *others = map(doc.Verbatim, result.samples.get(component) or [""])
        components += [[component, count, first], *(("", "", sample) for sample in others)]
    yield doc.Table("Components", ["Component", "Tensors", "Samples"], components, whole=True)
    prefixes = sorted(result.prefixes.items(), key=lambda item: -item[1])
    by_prefix = ((doc.Verbatim(prefix), count) for prefix, count in prefixes)
    yield from doc.listing("Prefixes", ["Prefix", "Tensors"], by_prefix, prefixes)
    metadata = ([doc.Verbatim(key), doc.Verbatim(value)] for key, value in result.metadata.items())
    yield from doc.listing("Metadata", ["Key", "Value"], metadata, result.metadata)
    if result.tensor_list is not None:
        tensors = [
            (doc.Verbatim(t.name), doc.Verbatim(str(t.shape)), t.dtype, t.bytes, t.component)
            for t in result.tensor_list
        ]
        columns = ["Name", "Shape", "Dtype", "Bytes", "Component"]
        yield doc.Table("Tensors", columns, tensors, whole=True)


def _facts(result: InspectResult) -> Iterator[doc.Fact]:
    yield "Path", doc.Verbatim(result.path)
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
