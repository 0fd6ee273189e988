"""Sum up aligned points: figures for each metric, a curve to draw, and remarks."""

import math
from collections.abc import Iterator
from decimal import Decimal

from ksect.jobs.parity.metrics.align import Point
from ksect.jobs.parity.metrics.curves import listing
from ksect.jobs.parity.metrics.model import Curve, MetricSummary

_CURVE_POINTS = 400


def finite_values(points: list[Point]) -> list[tuple[float, float]]:
    return [
        (a, b)
        for _, a, b, _ in points
        if a is not None and b is not None and math.isfinite(a) and math.isfinite(b)
    ]


def first_difference(points: list[Point]) -> Point | None:
    return next((point for point in points if point.differs), None)


def summarise(name: str, points: list[Point], with_curve: bool) -> MetricSummary:
    errors = [(abs(b - a), abs(a)) for a, b in finite_values(points) if a != b]
    first = first_difference(points)
    return MetricSummary(
        name=name,
        steps=sum(point.a is not None and point.b is not None for point in points),
        different=sum(point.differs for point in points),
        first_different_step=first.step if first else None,
        max_abs=max((error for error, _ in errors), default=0),
        max_rel=max((error / size if size else math.inf for error, size in errors), default=0),
        curve=_curve(points) if with_curve else None,
    )


def _curve(points: list[Point]) -> Curve:
    """Of each bucket the point that differs most, and every point around the first difference."""
    stride = math.ceil(len(points) / _CURVE_POINTS)
    kept = {0, len(points) - 1}
    for start in range(0, len(points), stride):
        bucket = range(start, min(start + stride, len(points)))
        kept.add(max(bucket, key=lambda index: _deviation(points[index])))
    if first := first_difference(points):
        index = points.index(first)
        kept.update(range(max(index - 5, 0), min(index + 6, len(points))))
    steps, a, b, _ = zip(*(points[index] for index in sorted(kept)), strict=True)
    return Curve(steps=list(steps), a=list(a), b=list(b))


def _deviation(point: Point) -> tuple[bool, float]:
    if point.a is None or point.b is None:
        return point.differs, -1
    return point.differs, abs(point.b - point.a) if math.isfinite(point.b - point.a) else math.inf


def remarks(aligned: list[tuple[str, list[Point]]]) -> Iterator[str]:
    """What did not fail the check, but its reader should know."""
    not_finite, gaps = {}, set[int]()
    for name, points in aligned:
        for step, a, b, differs in points:
            if differs:
                continue
            if a is None or b is None:
                gaps.add(step)
            elif not math.isfinite(a) and name not in not_finite:
                not_finite[name] = f"{name} ({'NaN' if math.isnan(a) else a}, first at step {step})"
    if not_finite:
        yield f"Warning: not finite in both runs: {listing([*not_finite.values()])}."
    if gaps:
        yield (
            f"Steps that only one run logs were not compared: {len(gaps):,}, from step {min(gaps)}."
            " The runs start at different steps or log at different intervals."
        )


def rounding_tolerance(aligned: list[tuple[str, list[Point]]]) -> float | None:
    """The `rtol` that would pass, if every difference is one value rounded and the other not."""
    worst = 0.0
    for _, points in aligned:
        for _, a, b, differs in points:
            if differs:
                if not a or not b or not (_rounds_to(a, b) or _rounds_to(b, a)):
                    return None
                worst = max(worst, abs(b - a) / abs(a))
    return float(f"1e{math.floor(math.log10(worst)) + 1}") if 0 < worst < 0.01 else None


def _rounds_to(value: float, rounded: float) -> bool:
    exponent = Decimal(repr(rounded)).as_tuple().exponent
    return isinstance(exponent, int) and round(value, -exponent) == rounded
