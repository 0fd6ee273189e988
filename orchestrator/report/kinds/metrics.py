"""Two training runs, step by step."""

from collections.abc import Iterator
from pathlib import Path

from ksect.jobs.parity.metrics.model import MetricsResult
from ksect.orchestrator.report.document import (
    Block,
    Cell,
    Chart,
    Charts,
    Facts,
    Series,
    Verbatim,
    listing,
)


def blocks(result: MetricsResult, folder: Path | None) -> Iterator[Block]:
    runs = (("A", result.a), ("B", result.b))
    facts: list[tuple[str, Cell]] = [(side, Verbatim(source)) for side, source in runs if source]
    facts.append(("Steps in common", result.steps))
    if first := result.first_divergence:
        facts += [("First divergence", f"step {first.step}"), ("Metric", Verbatim(first.metric))]
        for side, value in (("Value in A", first.a), ("Value in B", first.b)):
            facts.append((side, "missing" if value is None else Verbatim(repr(value))))
    yield Facts(facts)
    yield from listing(
        "Metrics",
        ["Metric", "Steps", "Different", "First at", "Max abs", "Max rel"],
        (
            [Verbatim(m.name), m.steps, m.different, m.first_different_step, m.max_abs, m.max_rel]
            for m in result.metrics
        ),
        result.metrics,
    )
    yield from curves(result, "A", "B")


def curves(result: MetricsResult, a_name: str, b_name: str) -> Iterator[Charts]:
    """Each metric beside its difference, which is often too small to see in the curves."""
    drawn = [(metric, metric.curve) for metric in result.metrics if metric.curve]
    differing = [(metric, curve) for metric, curve in drawn if metric.different]
    varying = [(metric, curve) for metric, curve in drawn if len({*curve.a, *curve.b}) > 1]
    charts = []
    for metric, curve in differing or varying or drawn:
        mark = metric.first_different_step
        both = [Series(a_name, curve.a), Series(b_name, curve.b)]
        charts.append(Chart(metric.name, "step", curve.steps, both, mark=mark))
        if metric.max_abs:
            pairs = zip(curve.a, curve.b, strict=True)
            gaps = [None if a is None or b is None else b - a for a, b in pairs]
            gap = [Series(f"{b_name} minus {a_name}", gaps)]
            charts.append(Chart(f"{metric.name}: difference", "step", curve.steps, gap, mark=mark))
    if charts:
        yield Charts("The curves", charts)
